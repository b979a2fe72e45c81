//! What a component imports and exports, and whether that makes it a policy.

use apportion_core::PolicyKind;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

use crate::bindings::{PACKAGE, VERSION, facts, grants, host};
use crate::imports::State;

pub(crate) struct World {
    pub(crate) kind: PolicyKind,
    pub(crate) version: String,
    pub(crate) imports: Vec<String>,
}

impl World {
    /// Fails unless this host can run the component, as a policy of the `expected` kind if that is given.
    pub(crate) fn of(component: &Component, expected: Option<PolicyKind>) -> Result<Self, String> {
        let (engine, world) = (component.engine(), component.component_type());
        let exports: Vec<_> = world.exports(engine).filter_map(|(name, _)| ours(name)).collect();
        let version_as = |kind| exports.iter().find(|export| export.0 == own_interface(kind)).map(|export| export.1);
        let found = expected.into_iter().chain(PolicyKind::ALL).find_map(|kind| Some((kind, version_as(kind)?)));
        let Some((kind, version)) = found else {
            return Err(format!("it is not a policy: it exports none of {PACKAGE}allocation, placing and reclaiming"));
        };
        if expected.is_some_and(|expected| expected != kind) {
            return Err(format!("its kind is {kind}"));
        }
        if let Some((_, version)) = exports.iter().find(|(_, version)| major(version) != major(VERSION)) {
            return Err(format!(
                "it is built for version {version} of the WIT and this host has {VERSION}; rebuild it"
            ));
        }

        // A toolchain may import a type under a plain name, which gives access to nothing.
        let imports = world.imports(engine).filter(|(_, import)| !matches!(import.ty, ComponentItem::Type(_)));
        let imports: Vec<_> = imports.map(|(name, _)| name.to_owned()).collect();
        let is_allowed = |name| match ours(name) {
            Some(("types" | "host" | "facts", _)) => true,
            Some(("grants", _)) => kind == PolicyKind::Allocator,
            _ => false,
        };
        if let Some(name) = imports.iter().find(|name| !is_allowed(name)) {
            return Err(format!("it imports {name}, which no {kind} may use"));
        }
        Ok(Self { kind, version: version.to_owned(), imports })
    }
}

/// Gives a component its imports, which [`World::of`] has checked.
pub(crate) fn link(component: &Component) -> Result<InstancePre<State>, String> {
    let mut linker = Linker::new(component.engine());
    host::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)
        .and_then(|()| facts::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state))
        .and_then(|()| grants::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state))
        .and_then(|()| linker.instantiate_pre(component))
        .map_err(|error| format!("its imports do not match version {VERSION} of the WIT: {error:#}"))
}

fn own_interface(kind: PolicyKind) -> &'static str {
    match kind {
        PolicyKind::Allocator => "allocation",
        PolicyKind::Placer => "placing",
        PolicyKind::Reclaimer => "reclaiming",
    }
}

/// The interface and version in a name from our package.
fn ours(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(PACKAGE)?.split_once('@')
}

fn major(version: &str) -> Option<&str> {
    version.split('.').next()
}
