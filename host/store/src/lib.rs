//! Keeps the master's state in a file or in etcd.
