//! What a component imports and exports, and whether that makes it a policy.

use apportion_core::PolicyKind;
use wasmparser::{ComponentTypeRef, Parser, Payload, TypeBounds};
use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

use crate::bindings::{PACKAGE, VERSION, facts, grants, host, moves};
use crate::imports::State;
use crate::wasi;

pub(crate) struct World {
    pub(crate) kind: PolicyKind,
    /// Whether it is a placer by way of the `scorer` world.
    pub(crate) is_scorer: bool,
    pub(crate) version: String,
    pub(crate) imports: Vec<String>,
}

impl World {
    /// Fails unless this host can run the component, as a policy of the `expected` kind if that is given.
    pub(crate) fn of(component: &[u8], expected: Option<PolicyKind>) -> Result<Self, String> {
        let Names { imports, exports } =
            Names::of(component).map_err(|error| format!("it is not a valid component: {error}"))?;
        let exports: Vec<_> = exports.into_iter().filter_map(ours).collect();
        let export_as =
            |kind| own_interfaces(kind).iter().find_map(|own| exports.iter().find(|export| export.0 == *own));
        let found = expected.into_iter().chain(PolicyKind::ALL).find_map(|kind| Some((kind, *export_as(kind)?)));
        let Some((kind, (interface, version))) = found else {
            return Err(format!(
                "it is not a policy: it exports none of {PACKAGE}allocation, placing, scoring and reclaiming"
            ));
        };
        if expected.is_some_and(|expected| expected != kind) {
            return Err(format!("its kind is {kind}"));
        }
        if let Some((_, version)) = exports.iter().find(|(_, version)| major(version) != major(VERSION)) {
            return Err(format!(
                "it is built for version {version} of the WIT and this host has {VERSION}; rebuild it"
            ));
        }

        let is_allowed = |name| match ours(name) {
            Some(("types" | "host" | "facts", _)) => true,
            Some(("moves", _)) => kind == PolicyKind::Reclaimer,
            Some(("grants", _)) => kind == PolicyKind::Allocator,
            _ => wasi::interface(name).is_some(),
        };
        if let Some(name) = imports.iter().find(|name| !is_allowed(name)) {
            return Err(format!(
                "it imports {name}, which no {kind} may use; build it to import only its world in \
                 apportion:policy@{VERSION} and WASI 0.2, or compose it with a component that provides that import"
            ));
        }
        let imports = imports.into_iter().map(str::to_owned).collect();
        Ok(Self { kind, is_scorer: interface == "scoring", version: version.to_owned(), imports })
    }
}

/// What a component imports and exports, as read from its bytes without compiling them.
#[derive(Default)]
struct Names<'a> {
    imports: Vec<&'a str>,
    exports: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn of(component: &'a [u8]) -> wasmparser::Result<Self> {
        // The modules and components within have imports and exports of their own.
        let (mut names, mut depth) = (Self::default(), 0);
        for payload in Parser::new(0).parse_all(component) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentImportSection(imports) if depth == 1 => {
                    for import in imports {
                        let import = import?;
                        // A toolchain may import a type under a plain name, which gives access to nothing.
                        if !matches!(import.ty, ComponentTypeRef::Type(TypeBounds::Eq(_))) {
                            names.imports.push(import.name.name);
                        }
                    }
                }
                Payload::ComponentExportSection(exports) if depth == 1 => {
                    for export in exports {
                        names.exports.push(export?.name.name);
                    }
                }
                _ => {}
            }
        }
        Ok(names)
    }
}

/// Gives a component its imports, which [`World::of`] has checked.
pub(crate) fn link(component: &Component) -> Result<InstancePre<State>, String> {
    link_with(Linker::new(component.engine()), component)
}

/// Like [`link`], for a component that also imports what `linker` has.
pub(crate) fn link_with(mut linker: Linker<State>, component: &Component) -> Result<InstancePre<State>, String> {
    host::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)
        .and_then(|()| facts::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state))
        .and_then(|()| moves::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state))
        .and_then(|()| grants::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state))
        .and_then(|()| wasi::add_to_linker(&mut linker, component))
        .and_then(|()| linker.instantiate_pre(component))
        .map_err(|error| format!("its imports do not match version {VERSION} of the WIT: {error:#}"))
}

/// The exports that make a component this kind of policy. If it has several, the first counts.
fn own_interfaces(kind: PolicyKind) -> &'static [&'static str] {
    match kind {
        PolicyKind::Allocator => &["allocation"],
        PolicyKind::Placer => &["placing", "scoring"],
        PolicyKind::Reclaimer => &["reclaiming"],
    }
}

/// The interface and version in a name from our package.
fn ours(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(PACKAGE)?.split_once('@')
}

fn major(version: &str) -> Option<&str> {
    version.split('.').next()
}
