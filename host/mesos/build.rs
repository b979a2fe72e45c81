use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["mesos/v1/executor", "mesos/v1/master", "mesos/v1/scheduler", "apportion/mesos/internal"];
    let files = files.map(|name| format!("{name}.proto"));
    let descriptors = protox::Compiler::new(["proto"])?.include_imports(true).open_files(files)?.file_descriptor_set();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    prost_build::Config::new().btree_map(["."]).enable_type_names().compile_fds(descriptors)?;
    Ok(())
}
