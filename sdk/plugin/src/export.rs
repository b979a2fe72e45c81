//! The glue between a policy and the generated bindings.

use std::cell::RefCell;

use apportion_abi::bindings::shared::apportion::policy::{grants, host};
use apportion_abi::bindings::shared::exports::apportion::policy::lifecycle;
pub use apportion_abi::bindings::shared::exports::apportion::policy::lifecycle::Metadata;
use apportion_abi::{AgentId, RequestId, facts, wire};

use crate::allocator::Grants;
use crate::report::Notes;
use crate::{Level, Setting, Topics, log};

/// A policy together with its picture of the cluster.
#[doc(hidden)]
pub trait Driver: Sized {
    const SETTINGS: &'static [Setting];
    const TOPICS: Topics;

    fn new(settings: &str, seed: u64) -> Result<Self, String>;

    fn update(&mut self, change: &wire::Change);

    fn learn(&mut self, news: facts::News);

    /// Replaces the policy with one that has these settings and inherits from it. An error changes nothing.
    fn tune(&mut self, settings: &str, seed: u64) -> Result<(), String>;

    /// Has the policy's next call find everything changed.
    fn reconsider(&mut self);

    fn notes(&mut self) -> &mut Notes;
}

#[doc(hidden)]
pub fn metadata<D: Driver>(name: &str, version: &str, description: &str) -> Metadata {
    let setting = |setting: &Setting| lifecycle::Setting {
        name: setting.name.into(),
        default: setting.default.into(),
        description: setting.description.into(),
    };
    let settings = D::SETTINGS.iter().map(setting).collect();
    Metadata { name: name.into(), version: version.into(), description: description.into(), settings }
}

/// The state of a component.
pub struct Component<D>(RefCell<Option<D>>);

#[doc(hidden)]
impl<D: Driver> Component<D> {
    pub const fn empty() -> Self {
        Self(RefCell::new(None))
    }

    pub fn configure(&self, settings: &str, seed: u64) -> Result<wire::Topics, String> {
        std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string().replace('\n', " "))));
        self.0.replace(Some(D::new(settings, seed)?));
        // The conditions on topics are constant, so a policy that has none of these does not even import `facts`.
        if const { !D::TOPICS.by_name().is_empty() } {
            facts::subscribe(&Vec::from_iter(
                D::TOPICS.by_name().iter_names().map(|(name, _)| name.to_ascii_lowercase()),
            ));
        }
        Ok(D::TOPICS.flags())
    }

    pub fn update(&self, changes: &[wire::Change]) {
        self.call(|driver| {
            changes.iter().for_each(|change| driver.update(change));
            if const { D::TOPICS.intersects(Topics::FACTS) } {
                driver.learn(facts::take());
            }
        });
    }

    /// Runs one call, and passes on the notes that it leaves.
    #[inline]
    pub fn call<T>(&self, call: impl FnOnce(&mut D) -> T) -> T {
        let mut driver = self.0.borrow_mut();
        let driver = driver.as_mut().expect("the host calls `configure` first");
        let result = call(driver);
        let reasons = driver.notes().take_reasons();
        if !reasons.is_empty() {
            host::explain(&reasons);
        }
        if let Some(time) = driver.notes().wake_at.take() {
            host::wake_at(time);
        }
        result
    }
}

/// The real host, as seen from inside the sandbox.
pub struct Imports;

impl Grants for Imports {
    fn offer(&mut self, offers: &wire::Rows) {
        grants::offer(offers);
    }

    fn place(&mut self, request: RequestId, bounds: Option<wire::Bounds>) -> Result<wire::Placement, wire::Refusal> {
        grants::place(request.0, bounds.as_ref())
    }

    fn withdraw(&mut self, count: u32) {
        grants::withdraw(count);
    }

    fn hold(&mut self, request: RequestId, agent: AgentId) {
        grants::hold(request.0, agent.0);
    }

    fn release(&mut self, request: RequestId) {
        grants::release(request.0);
    }
}

/// Exports `lifecycle` for a driver, and then whatever else is given, with `Exported` and `STATE` in scope.
#[doc(hidden)]
#[macro_export]
macro_rules! __component {
    ($driver:ty, $($rest:item)*) => {
        #[cfg(not(target_arch = "wasm32"))]
        const _: &[$crate::Setting] = <$driver as $crate::internal::Driver>::SETTINGS;

        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code, reason = "generated bindings")]
        const _: () = {
            use $crate::internal::{Component, Driver, Metadata, bindings, wire};

            struct Exported;

            ::std::thread_local!(static STATE: Component<$driver> = const { Component::empty() });

            impl bindings::shared::exports::apportion::policy::lifecycle::Guest for Exported {
                fn describe() -> Metadata {
                    let (name, version) = (env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
                    $crate::internal::metadata::<$driver>(name, version, env!("CARGO_PKG_DESCRIPTION"))
                }

                fn configure(settings: String, seed: u64) -> ::std::result::Result<wire::Topics, String> {
                    STATE.with(|state| state.configure(&settings, seed))
                }

                fn update(changes: Vec<wire::Change>) {
                    STATE.with(|state| state.update(&changes));
                }
            }

            bindings::shared::export_lifecycle!(Exported with_types_in bindings::shared);

            impl bindings::tunable::exports::apportion::policy::tuning::Guest for Exported {
                fn tune(settings: String, seed: u64) -> ::std::result::Result<(), String> {
                    STATE.with(|state| state.call(|driver| driver.tune(&settings, seed)))
                }

                fn reconsider() {
                    STATE.with(|state| state.call(|driver| driver.reconsider()));
                }
            }

            bindings::tunable::export_tuning!(Exported with_types_in bindings::tunable);

            $($rest)*
        };
    };
}

/// Makes this crate a component that runs the given [`Allocator`](crate::Allocator). The component's
/// name, version and description are the package's.
#[macro_export]
macro_rules! allocator {
    ($policy:ty) => {
        $crate::__component! {
            $crate::internal::AllocatorDriver<$policy>,

            impl bindings::allocator::exports::apportion::policy::allocation::Guest for Exported {
                fn allocate(now: i64) {
                    STATE.with(|state| state.call(|driver| driver.allocate(now, &mut $crate::internal::Imports)));
                }
            }

            bindings::allocator::export_allocation!(Exported with_types_in bindings::allocator);
        }
    };
}

/// Makes this crate a component that runs the given [`Placer`](crate::Placer). The component's name,
/// version and description are the package's.
#[macro_export]
macro_rules! placer {
    ($policy:ty) => {
        $crate::__component! {
            $crate::internal::PlacerDriver<$policy>,

            impl bindings::placer::exports::apportion::policy::placing::Guest for Exported {
                fn place(
                    now: i64,
                    request: u32,
                    bounds: Option<wire::Bounds>,
                ) -> ::std::result::Result<wire::Placement, wire::Refusal> {
                    STATE.with(|state| state.call(|driver| driver.place(now, request.into(), bounds.as_ref())))
                }

                fn withdraw(count: u32) {
                    STATE.with(|state| state.call(|driver| driver.withdraw(count)));
                }
            }

            bindings::placer::export_placing!(Exported with_types_in bindings::placer);
        }
    };
}

/// Makes this crate a component that runs the given [`Reclaimer`](crate::Reclaimer). The component's
/// name, version and description are the package's.
#[macro_export]
macro_rules! reclaimer {
    ($policy:ty) => {
        $crate::__component! {
            $crate::internal::ReclaimerDriver<$policy>,

            impl bindings::reclaimer::exports::apportion::policy::reclaiming::Guest for Exported {
                fn reclaim(now: i64) -> Vec<bindings::reclaimer::exports::apportion::policy::reclaiming::Action> {
                    let (actions, moves) = STATE.with(|state| state.call(|driver| driver.reclaim(now)));
                    if !moves.is_empty() {
                        $crate::internal::moves::relocate(&moves);
                    }
                    actions
                }
            }

            bindings::reclaimer::export_reclaiming!(Exported with_types_in bindings::reclaimer);
        }
    };
}
