use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["etcd.proto", "stored.proto"], ["proto"])?;
    Ok(prost_build::Config::new().btree_map(["."]).compile_fds(descriptors)?)
}
