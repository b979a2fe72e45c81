//! One running component, and calls into it.

use apportion_abi::Topics;
use apportion_core::Time;
use wasmtime::component::TypedFunc;
use wasmtime::{Store, Trap};

use crate::bindings::{self, allocation, lifecycle, placing, reclaiming, tuning, types};
use crate::imports::State;
use crate::limits::MIB;
use crate::scorer::Scorer;
use crate::{Limits, Plugin, convert};

/// The export that makes a component one kind of policy.
pub(crate) trait Export: Sized {
    fn find(store: &mut Store<State>, instance: &wasmtime::component::Instance) -> wasmtime::Result<Self>;
}

pub(crate) type Allocator = allocation::Guest;
pub(crate) type Placer = placing::Guest;
pub(crate) type Reclaimer = reclaiming::Guest;

impl Export for Allocator {
    fn find(store: &mut Store<State>, instance: &wasmtime::component::Instance) -> wasmtime::Result<Self> {
        Ok(bindings::allocator::Allocator::new(store, instance)?.apportion_policy_allocation().clone())
    }
}

impl Export for Placer {
    fn find(store: &mut Store<State>, instance: &wasmtime::component::Instance) -> wasmtime::Result<Self> {
        Ok(bindings::placer::Placer::new(store, instance)?.apportion_policy_placing().clone())
    }
}

impl Export for Reclaimer {
    fn find(store: &mut Store<State>, instance: &wasmtime::component::Instance) -> wasmtime::Result<Self> {
        Ok(bindings::reclaimer::Reclaimer::new(store, instance)?.apportion_policy_reclaiming().clone())
    }
}

/// Why a call into a component failed.
pub(crate) struct Failure {
    /// For a person to read.
    pub(crate) cause: String,
    pub(crate) timed_out: bool,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, timed_out: false }
    }
}

/// A running component. After any failure it is of no further use, and must be dropped.
pub(crate) struct Instance<E> {
    store: Store<State>,
    lifecycle: lifecycle::Guest,
    /// It takes references, so that each policy can be sent its own selection without a copy.
    update: TypedFunc<(&'static [&'static types::Change],), ()>,
    export: E,
    tuning: Option<tuning::Guest>,
    topics: Topics,
}

impl<E: Export> Instance<E> {
    pub(crate) fn start(plugin: &Plugin, seed: u64, now: Time) -> Result<Self, Failure> {
        let limits = &plugin.runtime.limits;
        let mut store = Store::new(&plugin.runtime.engine, State::new(plugin, seed, now));
        store.limiter(|state| &mut state.memory);
        plugin.profile.iter().for_each(|profile| profile.attach(&mut store));
        store.set_hostcall_fuel(limits.reply_mib as usize * MIB);
        let (lifecycle, export, tuning) = guarded(&mut store, |store| {
            if let Some(scorer) = &plugin.scorer {
                Scorer::start(store, scorer, plugin.code())?;
            }
            let instance = plugin.component.instantiate(&mut *store)?;
            let shared = bindings::shared::Shared::new(&mut *store, &instance)?;
            let tunable = bindings::tunable::Tunable::new(&mut *store, &instance).ok();
            let tuning = tunable.map(|it| it.apportion_policy_tuning().clone());
            Ok((shared.apportion_policy_lifecycle().clone(), E::find(store, &instance)?, tuning))
        })?;
        let topics = guarded(&mut store, |store| lifecycle.call_configure(store, &plugin.info.settings, seed))?;
        let topics = topics.map_err(|cause| {
            let known = guarded(&mut store, |store| describe(&lifecycle, store)).map_or(Vec::new(), |it| it.settings);
            let known = known.iter().map(|setting| setting.name.as_str());
            let typed = plugin.settings().keys().find(|&key| known.clone().all(|name| name != key));
            let suggestion = typed.map(|typed| apportion_typo::suggestion(typed, known)).unwrap_or_default();
            format!("it refused its settings: {cause}{suggestion}")
        })?;
        let update = lifecycle.func_update().func().typed(&store).map_err(|error| error.to_string())?;
        let topics = convert::topics(topics) | store.data().subscribed;
        Ok(Self { store, lifecycle, update, export, tuning, topics })
    }

    pub(crate) fn topics(&self) -> Topics {
        self.topics
    }

    pub(crate) fn is_tunable(&self) -> bool {
        self.tuning.is_some()
    }

    pub(crate) fn tune(&mut self, settings: &str, seed: u64) -> Result<(), Failure> {
        let tuning = self.tuning.as_ref().ok_or_else(|| "it cannot take other settings as it runs".to_owned())?;
        let verdict = guarded(&mut self.store, |store| tuning.call_tune(store, settings, seed))?;
        Ok(verdict.map_err(|cause| format!("it refused its settings: {cause}"))?)
    }

    pub(crate) fn reconsider(&mut self) -> Result<(), Failure> {
        let Some(tuning) = &self.tuning else { return Ok(()) };
        guarded(&mut self.store, |store| tuning.call_reconsider(store))
    }

    pub(crate) fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub(crate) fn describe(&mut self) -> Result<lifecycle::Metadata, Failure> {
        guarded(&mut self.store, |store| describe(&self.lifecycle, store))
    }

    pub(crate) fn update(&mut self, changes: &[&types::Change]) -> Result<(), Failure> {
        let update: TypedFunc<(&[&types::Change],), ()> = self.update;
        guarded(&mut self.store, |store| update.call(store, (changes,)))
    }

    #[inline]
    pub(crate) fn call<T>(
        &mut self,
        call: impl FnOnce(&E, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<T, Failure> {
        guarded(&mut self.store, |store| call(&self.export, store))
    }
}

fn describe(lifecycle: &lifecycle::Guest, store: &mut Store<State>) -> wasmtime::Result<lifecycle::Metadata> {
    Scorer::describe(store)?.map_or_else(|| lifecycle.call_describe(store), Ok)
}

/// The only way into a component, so that no call is without a deadline.
#[inline]
fn guarded<T>(
    store: &mut Store<State>,
    call: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    store.set_epoch_deadline(store.data().deadline_ticks);
    store.data_mut().last_error = None;
    store.data_mut().first_sample = None;
    call(store).map_err(|error| Failure {
        cause: cause(&error, store.data_mut()),
        timed_out: error.downcast_ref() == Some(&Trap::Interrupt),
    })
}

pub(crate) fn deadline_ticks(limits: &Limits) -> u64 {
    // One more, because the present tick is already under way.
    limits.call_timeout.as_nanos().div_ceil(limits.tick.as_nanos()) as u64 + 1
}

#[cold]
fn cause(error: &wasmtime::Error, state: &mut State) -> String {
    match (error.downcast_ref::<Trap>(), state.take_last_words()) {
        (Some(Trap::Interrupt), _) => {
            format!("it ran for longer than {:?} (sandbox.call_timeout)", state.limits.call_timeout)
        }
        (Some(Trap::StackOverflow), _) => "it overflowed its stack".to_owned(),
        (Some(_), Some(last_words)) => last_words,
        (Some(trap), None) => trap.to_string(),
        // Wasmtime has no type for this one.
        (None, _) if error.root_cause().to_string().contains("fuel allocated for hostcalls") => {
            format!("it passed more than {} MiB to the host at once (sandbox.reply_mib)", state.limits.reply_mib)
        }
        (None, _) => error.root_cause().to_string(),
    }
}
