//! WASI 0.2 with no powers, so that what standard toolchains build can be a policy.
//!
//! A component gets the round's clock, random numbers from its seed, and a way to print. Every other function
//! gives it [nothing](nothing). `wasmtime-wasi` would not do: it sleeps in the host, where no deadline reaches,
//! and it holds real file and socket code that only configuration keeps shut.

mod nothing;
mod output;

use apportion_core::Time;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentType, Linker, LinkerInstance, Lower, Resource, ResourceType};
use wasmtime::{Result, StoreContextMut, bail, ensure};

use self::output::{MAX_WRITE_BYTES, STDERR, STDOUT, StreamError};
use crate::imports::State;
use crate::limits::MIB;

const PACKAGES: [&str; 7] = ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"];
const NANOS_PER_MILLI: u32 = 1_000_000;
/// No deadline interrupts the host, so the work of one call is bounded.
const MAX_RANDOM_BYTES: usize = MIB;

/// What WASI keeps for one instance.
pub(crate) struct Wasi {
    /// The time of the present round.
    pub(crate) now: Time,
    random: fastrand::Rng,
    /// What has been written to stdout and to stderr since the last newline.
    unfinished: [Vec<u8>; 2],
}

impl Wasi {
    pub(crate) fn new(seed: u64, now: Time) -> Self {
        Self { now, random: fastrand::Rng::with_seed(seed), unfinished: Default::default() }
    }

    fn millis(&self) -> u64 {
        self.now.as_millis().max(0) as u64
    }
}

/// Stands for every WASI resource. The host keeps nothing for one, and only an output stream's number has a meaning.
struct Handle;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Datetime {
    seconds: u64,
    nanoseconds: u32,
}

impl Datetime {
    fn from_millis(millis: u64) -> Self {
        Self { seconds: millis / 1000, nanoseconds: (millis % 1000) as u32 * NANOS_PER_MILLI }
    }
}

/// The interface that an import names, such as `io/poll`, if that is a part of WASI 0.2.
pub(crate) fn interface(import: &str) -> Option<&str> {
    let (interface, version) = import.strip_prefix("wasi:")?.split_once('@')?;
    (version.starts_with("0.2.") && PACKAGES.contains(&interface.split_once('/')?.0)).then_some(interface)
}

/// Defines what `component` imports of WASI, and no more, so that one which imports none pays nothing.
pub(crate) fn add_to_linker(linker: &mut Linker<State>, component: &Component) -> Result<()> {
    let engine = component.engine();
    for (import, item) in component.component_type().imports(engine) {
        let (Some(interface), ComponentItem::ComponentInstance(items)) = (interface(import), item.ty) else { continue };
        let mut linker = linker.instance(import)?;
        for (name, item) in items.exports(engine) {
            match item.ty {
                ComponentItem::Resource(_) => linker.resource(name, ResourceType::host::<Handle>(), |_, _| Ok(()))?,
                ComponentItem::ComponentFunc(_) => define(&mut linker, interface, name)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn define(linker: &mut LinkerInstance<'_, State>, interface: &str, name: &str) -> Result<()> {
    type Store<'a> = StoreContextMut<'a, State>;
    type This = (Resource<Handle>,);

    match (interface, name) {
        ("clocks/wall-clock", "now") => {
            linker.func_wrap(name, |store: Store, ()| Ok((Datetime::from_millis(store.data().wasi.millis()),)))
        }
        ("clocks/wall-clock", "resolution") => linker.func_wrap(name, |_, ()| Ok((Datetime::from_millis(1),))),
        // A simulation starts at zero, which Go's runtime takes for a broken clock.
        ("clocks/monotonic-clock", "now") => linker.func_wrap(name, |store: Store, ()| {
            Ok((store.data().wasi.millis().saturating_mul(NANOS_PER_MILLI.into()).max(1),))
        }),
        ("clocks/monotonic-clock", "resolution") => linker.func_wrap(name, |_, ()| Ok((u64::from(NANOS_PER_MILLI),))),

        // Everything is always ready, so a sleep returns at once.
        ("io/poll", "[method]pollable.ready") => linker.func_wrap(name, |_, _: This| Ok((true,))),
        ("io/poll", "poll") => linker
            .func_wrap(name, |_, (all,): (Vec<Resource<Handle>>,)| Ok(((0..all.len() as u32).collect::<Vec<_>>(),))),

        ("random/random", "get-random-u64") | ("random/insecure", "get-insecure-random-u64") => {
            linker.func_wrap(name, |mut store: Store, ()| Ok((store.data_mut().wasi.random.u64(..),)))
        }
        ("random/random", "get-random-bytes") | ("random/insecure", "get-insecure-random-bytes") => {
            linker.func_wrap(name, |mut store: Store, (count,): (u64,)| {
                ensure!(count <= MAX_RANDOM_BYTES as u64, "it asked for over {MAX_RANDOM_BYTES} random bytes at once");
                let mut bytes = vec![0; count as usize];
                store.data_mut().wasi.random.fill(&mut bytes);
                Ok((bytes,))
            })
        }
        ("random/insecure-seed", "insecure-seed") => linker.func_wrap(name, |mut store: Store, ()| {
            let random = &mut store.data_mut().wasi.random;
            Ok(((random.u64(..), random.u64(..)),))
        }),

        ("cli/stdout", "get-stdout") => linker.func_wrap(name, |_, ()| Ok((Resource::<Handle>::new_own(STDOUT),))),
        ("cli/stderr", "get-stderr") => linker.func_wrap(name, |_, ()| Ok((Resource::<Handle>::new_own(STDERR),))),
        ("io/streams", "[method]output-stream.check-write") => {
            linker.func_wrap(name, |_, _: This| Ok((Ok::<_, StreamError>(MAX_WRITE_BYTES as u64),)))
        }
        ("io/streams", "[method]output-stream.write" | "[method]output-stream.blocking-write-and-flush") => linker
            .func_wrap(name, |mut store: Store, (stream, bytes): (Resource<Handle>, Vec<u8>)| {
                Ok((store.data_mut().print(stream.rep(), &bytes)?,))
            }),
        ("io/streams", "[method]output-stream.flush" | "[method]output-stream.blocking-flush") => {
            linker.func_wrap(name, |_, _: This| Ok((Ok::<_, StreamError>(()),)))
        }

        ("cli/exit", _) => linker.func_new(name, |mut store, _, _, _| match store.data_mut().take_last_words() {
            Some(last_words) => bail!("it exited: {last_words}"),
            None => bail!("it exited"),
        }),
        _ => nothing::define(linker, interface, name),
    }
}
