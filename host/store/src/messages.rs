#![allow(unreachable_pub, reason = "generated")]

pub(crate) mod etcd {
    tonic::include_proto!("etcd");
}

pub(crate) mod stored {
    tonic::include_proto!("stored");
}
