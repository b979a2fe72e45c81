//! Makes a placer of a component of the `scorer` world.
//!
//! The placer is an adapter, `host/scorer`, which keeps the books with the SDK and imports what the scorer exports.
//! The two share one store, and so one deadline, one memory cap and one fate.

use std::path::Path;

use wasmtime::component::{InstancePre, Linker};
use wasmtime::{AsContextMut, Result, Store, StoreContextMut, format_err};

use self::scoring_world::exports::apportion::policy::scoring;
use self::setup_world::exports::apportion::policy::setup;
use crate::bindings::{PACKAGE, VERSION, lifecycle};
use crate::imports::State;
use crate::{Code, Runtime, world};

#[allow(unreachable_pub, reason = "generated code")]
mod scoring_world {
    wasmtime::component::bindgen!({ path: "../../wit", world: "scorer" });
}

#[allow(unreachable_pub, reason = "generated code")]
mod setup_world {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package apportion:setup; world setup { export apportion:policy/setup@1.1.0; }",
    });
}

const ADAPTER: &[u8] = include_bytes!("../../scorer/built/scorer.wasm");

/// The exports of a running scorer.
pub(crate) struct Scorer {
    scoring: scoring::Guest,
    setup: Option<setup::Guest>,
    /// What it is called if it has no `setup`.
    file_stem: String,
}

impl Scorer {
    /// Starts a scorer in the store in which its adapter is about to start.
    pub(crate) fn start(store: &mut Store<State>, linked: &InstancePre<State>, code: &Code) -> Result<()> {
        let instance = linked.instantiate(&mut *store)?;
        let scoring = scoring_world::Scorer::new(&mut *store, &instance)?.apportion_policy_scoring().clone();
        let setup = match instance.get_export_index(&mut *store, None, &interface("setup")) {
            Some(_) => Some(setup_world::Setup::new(&mut *store, &instance)?.apportion_policy_setup().clone()),
            None => None,
        };
        let file_stem = Path::new(code.origin()).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        store.data_mut().scorer = Some(Box::new(Self { scoring, setup, file_stem }));
        Ok(())
    }

    /// What the policy in this store says of itself, if it is a scorer. The adapter would give its own name.
    pub(crate) fn describe(store: &mut Store<State>) -> Result<Option<lifecycle::Metadata>> {
        if store.data().scorer.is_none() {
            return Ok(None);
        }
        let setup::Metadata { name, version, description, settings, .. } = describe(store.as_context_mut())?;
        let setting = |setup::Setting { name, default, description }| lifecycle::Setting { name, default, description };
        Ok(Some(lifecycle::Metadata {
            name,
            version,
            description,
            settings: settings.into_iter().map(setting).collect(),
        }))
    }
}

/// The adapter, with its imports leading to the scorer of whichever store it runs in.
pub(crate) fn adapter(runtime: &Runtime) -> Result<InstancePre<State>, String> {
    let component = runtime.compile(&Code::built_in("the adapter for scorers", ADAPTER))?;
    let mut linker = Linker::new(&runtime.engine);
    forward(&mut linker).map_err(|error| error.to_string())?;
    world::link_with(linker, &component)
}

fn forward(linker: &mut Linker<State>) -> Result<()> {
    type Question = (scoring::Task, scoring::Agent);

    let mut scoring = linker.instance(&interface("scoring"))?;
    scoring.func_wrap("filter", |store, (task, agent): Question| {
        Ok((running(&store)?.scoring.clone().call_filter(store, &task, &agent)?,))
    })?;
    scoring.func_wrap("score", |store, (task, agent): Question| {
        Ok((running(&store)?.scoring.clone().call_score(store, &task, &agent)?,))
    })?;

    let mut setup = linker.instance(&interface("setup"))?;
    setup.func_wrap("describe", |store, ()| Ok((describe(store)?,)))?;
    setup.func_wrap("configure", |store, (settings,): (String,)| match running(&store)?.setup.clone() {
        Some(setup) => Ok((setup.call_configure(store, &settings)?,)),
        None => Ok((Ok(()),)),
    })
}

fn describe(store: StoreContextMut<'_, State>) -> Result<setup::Metadata> {
    let Scorer { setup, file_stem, .. } = running(&store)?;
    match setup.clone() {
        Some(setup) => setup.call_describe(store),
        None => Ok(setup::Metadata {
            name: file_stem.clone(),
            version: String::new(),
            description: String::new(),
            settings: Vec::new(),
            depends_on: setup::DependsOn::Task,
        }),
    }
}

fn running<'a>(store: &'a StoreContextMut<'_, State>) -> Result<&'a Scorer> {
    store.data().scorer.as_deref().ok_or_else(|| format_err!("the adapter was started without a scorer"))
}

fn interface(name: &str) -> String {
    format!("{PACKAGE}{name}@{VERSION}")
}
