//! Components that misbehave. They are written in WebAssembly text, so that no toolchain is needed.

use apportion_core::PolicyKind::{self, Allocator, Placer, Reclaimer};
use apportion_runtime::{Choice, Plugin};
use tempfile::NamedTempFile;

use crate::RUNTIME;

pub const OFFER: &str = r#"(import "apportion:policy/grants@1.1.0" "offer" (func $offer (param i32 i32 i32)))"#;
pub const PLACE: &str =
    r#"(import "apportion:policy/grants@1.1.0" "place" (func $place (param i32 i32 i32 i32 i32 i32 i32)))"#;

/// A component named `rogue`, whose decision, or other call, is the given instructions.
///
/// They may use `$log`, `$wake-at`, `$recurse` and the global `$count`. Address 0 holds zeros, which read as
/// empty lists. A decision is returned from address 64, 400 has a text of 14 bytes, and 1024 to 4096 are free.
#[derive(Clone, Copy)]
pub struct Rogue<'a> {
    pub kind: PolicyKind,
    pub start: &'a str,
    pub update: &'a str,
    pub decide: &'a str,
    pub imports: &'a str,
    /// Replaces one piece of text in the WIT and the module alike.
    pub rewrite: (&'a str, &'a str),
}

pub fn rogue(kind: PolicyKind, decide: &str) -> Rogue<'_> {
    Rogue { kind, start: "", update: "", decide, imports: "", rewrite: ("@1.1.0", "@1.1.0") }
}

impl Rogue<'_> {
    pub fn component(self) -> Vec<u8> {
        let Self { kind, start, update, decide, imports, rewrite: (from, to) } = self;
        let exports = match kind {
            Allocator => {
                format!(r#"(func (export "apportion:policy/allocation@1.1.0#allocate") (param i64) {decide})"#)
            }
            Placer => format!(
                r#"(func (export "apportion:policy/placing@1.1.0#place") (param i64 i32 i32 i32 i32 i32 i32) (result i32)
                    {decide} i32.const 64)
                (func (export "apportion:policy/placing@1.1.0#withdraw") (param i32))"#
            ),
            Reclaimer => format!(
                r#"(func (export "apportion:policy/reclaiming@1.1.0#reclaim") (param i64) (result i32) {decide} i32.const 64)"#
            ),
        };
        let text = format!(
            r#"(module
                (import "apportion:policy/host@1.1.0" "log" (func $log (param i32 i32 i32)))
                (import "apportion:policy/host@1.1.0" "wake-at" (func $wake-at (param i64)))
                {imports}
                (memory (export "memory") 16)
                (data (i32.const 128) "\80\01\00\00\05\00\00\00")
                (data (i32.const 384) "rogue")
                (data (i32.const 400) "last\0awords\1b[2J")
                (global $next (mut i32) (i32.const 4096))
                (global $count (mut i32) (i32.const 0))
                (func $recurse (call $recurse))
                (func $start {start})
                (start $start)
                (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                    (global.get $next)
                    (global.set $next (i32.and (i32.add (global.get $next) (i32.add (local.get 3) (i32.const 7))) (i32.const -8))))
                (func (export "apportion:policy/lifecycle@1.1.0#describe") (result i32) i32.const 128)
                (func (export "apportion:policy/lifecycle@1.1.0#configure") (param i32 i32 i64) (result i32) i32.const 0)
                (func (export "apportion:policy/lifecycle@1.1.0#update") (param i32 i32)
                    (global.set $next (i32.const 4096)) {update})
                {exports})"#
        );
        let types = include_str!("../../../wit/types.wit");
        let worlds = [include_str!("../../../wit/facts.wit"), include_str!("../../../wit/worlds.wit")].concat();
        let worlds = worlds.replace("package apportion:policy@1.1.0;", "");
        component_of(&text.replace(from, to), &format!("{types}{worlds}").replace(from, to), kind.as_str())
    }

    pub fn file(self) -> NamedTempFile {
        wasm_file(&self.component())
    }

    pub fn plugin(self) -> Plugin {
        RUNTIME.load(self.kind, &Choice::named(self.file().path().to_str().unwrap())).unwrap()
    }
}

/// Makes a component of one `world` of `wit` from a module in WebAssembly text.
pub fn component_of(module: &str, wit: &str, world: &str) -> Vec<u8> {
    let mut resolve = wit_parser::Resolve::default();
    let package = resolve.push_str("policy.wit", wit).unwrap();
    let world = resolve.select_world(&[package], Some(world)).unwrap();
    let mut module = wat::parse_str(module).unwrap();
    wit_component::embed_component_metadata(&mut module, &resolve, world, wit_component::StringEncoding::UTF8).unwrap();
    wit_component::ComponentEncoder::default().validate(true).module(&module).unwrap().encode().unwrap()
}

pub fn wasm_file(bytes: &[u8]) -> NamedTempFile {
    let file = tempfile::Builder::new().suffix(".wasm").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}
