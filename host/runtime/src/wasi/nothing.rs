//! The answer to every WASI function that would give a power: files, sockets, HTTP, the environment and input.
//!
//! The answer follows from the function's type alone, so there is no code here that could reach anything.

use wasmtime::component::{LinkerInstance, Resource, Type, Val};
use wasmtime::{Result, StoreContextMut, format_err};

use super::Handle;
use super::output::NOWHERE;
use crate::imports::State;

/// How the errors of files and sockets, of HTTP and of streams say no.
const REFUSALS: [&str; 3] = ["access-denied", "HTTP-request-denied", "closed"];

pub(super) fn define(linker: &mut LinkerInstance<'_, State>, interface: &str, name: &str) -> Result<()> {
    let function = format!("{name} of wasi:{interface}");
    linker.func_new(name, move |mut store, signature, arguments, results| {
        arguments.iter().try_for_each(|argument| drop_handles(&mut store, argument))?;
        for (result, ty) in results.iter_mut().zip(signature.results()) {
            let answer = nothing(&mut store, &ty);
            *result = answer.ok_or_else(|| format_err!("it called {function}, which no policy may use"))?;
        }
        Ok(())
    })
}

/// Wasmtime keeps each handle in an untyped argument, even a borrowed one, until the host drops it.
fn drop_handles(store: &mut StoreContextMut<'_, State>, value: &Val) -> Result<()> {
    match value {
        Val::Resource(handle) => handle.resource_drop(store),
        Val::List(values) | Val::Tuple(values) => values.iter().try_for_each(|value| drop_handles(store, value)),
        Val::Record(fields) => fields.iter().try_for_each(|(_, value)| drop_handles(store, value)),
        Val::Option(value) | Val::Variant(_, value) | Val::Result(Ok(value) | Err(value)) => {
            value.iter().try_for_each(|value| drop_handles(store, value))
        }
        _ => Ok(()),
    }
}

/// A refusal if the type can hold one, so that the guest's library reports an ordinary error. Otherwise an empty
/// value, if the type has one.
fn nothing(store: &mut StoreContextMut<'_, State>, ty: &Type) -> Option<Val> {
    Some(match ty {
        Type::Bool => Val::Bool(false),
        Type::String => Val::String(String::new()),
        Type::List(_) => Val::List(Vec::new()),
        Type::Option(_) => Val::Option(None),
        Type::Own(_) => Val::Resource(Resource::<Handle>::new_own(NOWHERE).try_into_resource_any(store).ok()?),
        Type::Result(result) => Val::Result(match (result.err().as_ref().and_then(refusal), result.ok()) {
            (Some(refusal), _) => Err(Some(Box::new(refusal))),
            (None, Some(ok)) => Ok(Some(Box::new(nothing(store, &ok)?))),
            (None, None) => Ok(None),
        }),
        _ => return None,
    })
}

fn refusal(error: &Type) -> Option<Val> {
    match error {
        Type::Enum(error) => error.names().find(|name| REFUSALS.contains(name)).map(|name| Val::Enum(name.into())),
        Type::Variant(error) => {
            error.cases().find(|case| REFUSALS.contains(&case.name)).map(|case| Val::Variant(case.name.into(), None))
        }
        _ => None,
    }
}
