//! The generated host side of the worlds. What they share is generated once, apart from each one's own
//! export, so that one piece of code can drive all three.

#![allow(unreachable_pub, reason = "generated code")]

pub(crate) use self::allocator::exports::apportion::policy::allocation;
pub(crate) use self::placer::exports::apportion::policy::placing;
pub(crate) use self::reclaimer::exports::apportion::policy::reclaiming;
pub(crate) use self::shared::apportion::policy::{facts, grants, host, moves, types};
pub(crate) use self::shared::exports::apportion::policy::lifecycle;
pub(crate) use self::tunable::exports::apportion::policy::tuning;

/// The start of the name of each of our interfaces.
pub(crate) const PACKAGE: &str = "apportion:policy/";
pub(crate) const VERSION: &str = "1.1.0";

pub(crate) mod shared {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package apportion:shared; world shared {
            import apportion:policy/host@1.1.0;
            import apportion:policy/facts@1.1.0;
            import apportion:policy/grants@1.1.0;
            import apportion:policy/moves@1.1.0;
            export apportion:policy/lifecycle@1.1.0;
        }",
        imports: { default: trappable },
    });
}

pub(crate) mod tunable {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package apportion:tunable; world tunable { export apportion:policy/tuning@1.1.0; }",
    });
}

pub(crate) mod allocator {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package apportion:allocator; world allocator { export apportion:policy/allocation@1.1.0; }",
    });
}

pub(crate) mod placer {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package apportion:placer; world placer { export apportion:policy/placing@1.1.0; }",
        with: { "apportion:policy/types": super::shared::apportion::policy::types },
    });
}

pub(crate) mod reclaimer {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package apportion:reclaimer; world reclaimer { export apportion:policy/reclaiming@1.1.0; }",
        with: { "apportion:policy/types": super::shared::apportion::policy::types },
    });
}
