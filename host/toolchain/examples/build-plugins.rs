//! `cargo build-plugins` rebuilds the checked-in components that are stale, or those that it is given the
//! names of. With `--check` it builds all of them from source, and changes nothing.
//!
//! This is an example and not a binary, because `cargo install --git` needs the repository to have only one.

use std::path::Path;

use anyhow::bail;
use apportion_toolchain::{Compiler, Shipped};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let check = arguments == ["--check"];
    let shipped = Shipped::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."))?;
    let all = shipped.names()?;
    let names = match arguments.iter().find(|argument| !all.contains(argument)) {
        Some(_) if check => all,
        Some(other) => bail!("unknown argument {other:?}; give --check, or some of {}", all.join(", ")),
        None if arguments.is_empty() => shipped.stale()?,
        None => arguments,
    };
    if names.is_empty() {
        println!("every component is fresh");
        return Ok(());
    }
    let sources = names.iter().map(|name| shipped.sources(name)).collect::<Result<Vec<_>, _>>()?;
    let components = shipped.build(&Compiler::find_or_install()?, &names)?;
    for ((name, sources), component) in names.iter().zip(sources).zip(components) {
        if !check {
            shipped.store(name, sources, &component)?;
        }
        println!("built {name} ({} KiB)", component.len() / 1024);
    }
    Ok(())
}
