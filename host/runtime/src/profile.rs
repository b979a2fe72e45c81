//! Sampling a policy's stack at each tick of the engine's clock.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use serde_json::Value;
use wasmtime::{GuestProfiler, Store, UpdateDeadline};

use crate::imports::State;
use crate::{Error, Plugin};

/// Where the instances of one policy have spent their time. It is cheap to clone.
#[derive(Clone)]
pub struct Profile(Arc<Mutex<Option<GuestProfiler>>>);

impl Plugin {
    /// Has the instances that start from now on sampled, once every [`Limits::tick`](crate::Limits::tick).
    pub fn start_profile(&mut self) -> Result<Profile, Error> {
        // Of a scorer and its adapter, it is the scorer that an author can change.
        let component = self.scorer.as_ref().unwrap_or(&self.component).component().clone();
        let engine = &self.runtime.engine;
        let profiler = GuestProfiler::new_component(engine, &self.info.name, self.limits().tick, component, []);
        let profiler = profiler.map_err(|error| Error::Profile(format!("{error:#}")))?;
        Ok(self.profile.insert(Profile(Arc::new(Mutex::new(Some(profiler))))).clone())
    }
}

impl Profile {
    /// The engine has one deadline for each store. Here it brings the next sample, which then checks the call's.
    pub(crate) fn attach(&self, store: &mut Store<State>) {
        let profiler = self.0.clone();
        store.data_mut().deadline_ticks = 1;
        store.epoch_deadline_callback(move |mut store| {
            if let Some(profiler) = profiler.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
                profiler.sample(&store, store.data().limits.tick);
            }
            let state = store.data_mut();
            let is_late = state.first_sample.get_or_insert_with(Instant::now).elapsed() > state.limits.call_timeout;
            Ok(if is_late { UpdateDeadline::Interrupt } else { UpdateDeadline::Continue(1) })
        });
    }

    /// Ends the sampling, and returns the profile as JSON for the Firefox Profiler.
    pub fn finish(self) -> Result<String, Error> {
        let write = || -> wasmtime::Result<String> {
            let (profiler, mut json) = (self.0.lock().unwrap_or_else(PoisonError::into_inner).take(), Vec::new());
            profiler.map(|profiler| profiler.finish(&mut json)).transpose()?;
            let mut profile: Value = serde_json::from_slice(&json)?;
            for name in profile["threads"][0]["stringArray"].as_array_mut().into_iter().flatten() {
                *name = format!("{:#}", rustc_demangle::demangle(name.as_str().unwrap_or_default())).into();
            }
            Ok(profile.to_string())
        };
        write().map_err(|error| Error::Profile(format!("{error:#}")))
    }
}
