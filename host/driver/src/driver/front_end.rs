//! The one interface between the driver and the protocols that it serves.

use std::any::{Any, type_name};
use std::sync::Arc;

use apportion_core::{AgentSpec, Effect, Error, Explanation, OfferInfo, Question, RestoreError, Subscription, Time};
use apportion_store::Contents;

use super::Driver;
use crate::executors::ExecutorMessage;

/// The state that a protocol keeps on the driver's thread. Its servers reach it with [`Driver::with`].
///
/// A method that is given the driver may change the cluster, and [save records](Driver::save_record) in the same
/// batch. The events that follow from that come once it has returned.
pub trait FrontEnd: Any + Send {
    /// Reads back the front end's own records, before any event comes.
    fn restore(&mut self, _driver: &mut Driver, _contents: &Contents) -> Result<(), RestoreError> {
        Ok(())
    }

    /// Hears of all that happens, in order, whichever front end it concerns.
    fn observe(&mut self, driver: &mut Driver, event: &Event);

    /// Removes and sends the offers of a round whose frameworks have a session here.
    fn take_offers(&mut self, _driver: &mut Driver, _offers: &mut Vec<OfferInfo>) {}

    /// Why an agent may not register, if it may not. It is then told to stop.
    fn objection_to(&self, _agent: &AgentSpec) -> Option<String> {
        None
    }

    /// Explains something that the front end knows better than the cluster does, if that is what is asked about.
    fn explain(&self, _driver: &Driver, _question: &Question) -> Option<Result<Explanation, Error>> {
        None
    }

    /// What keeps the front end from doing its work, for operators.
    fn warning(&self) -> Option<String> {
        None
    }

    /// When [`tick`](Self::tick) next has something to do.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// Does what is due. It is called after each batch of messages, and no later than the deadline.
    fn tick(&mut self, _driver: &mut Driver) {}
}

/// What front ends observe.
#[derive(Debug)]
pub enum Event {
    Effect(Effect),
    /// An agent has registered, or has been restored from the store.
    AgentRegistered(Arc<str>),
    DrainStarted {
        agent: Arc<str>,
    },
    /// A framework has subscribed through the front end named `api`. Any other must end its session.
    Subscribed {
        framework: Arc<str>,
        subscription: Box<Subscription>,
        api: &'static str,
    },
    Disconnected {
        framework: Arc<str>,
    },
    /// An executor has sent its framework a message.
    Message {
        agent: Arc<str>,
        message: ExecutorMessage,
    },
}

impl Driver {
    /// The front end of this type. It panics if there is none, or if it is called from a front end's own turn.
    pub fn front_end<F: FrontEnd>(&self) -> &F {
        let found = self.front_ends.iter().flatten().find_map(|it| (&**it as &dyn Any).downcast_ref());
        found.unwrap_or_else(|| panic!("{} is not at hand", type_name::<F>()))
    }

    /// Runs `work` on the front end of this type, and then passes on the events that it has caused. It panics
    /// as [`front_end`](Self::front_end) does.
    pub fn with<F: FrontEnd, T>(&mut self, work: impl FnOnce(&mut F, &mut Self) -> T) -> T {
        let outcome = self.lend_front_ends(|all, driver| {
            let found = all.iter_mut().find_map(|it| (&mut **it as &mut dyn Any).downcast_mut());
            work(found.unwrap_or_else(|| panic!("{} is not attached", type_name::<F>())), driver)
        });
        self.carry_out_effects();
        outcome
    }

    pub(super) fn lend_front_ends<T>(&mut self, work: impl FnOnce(&mut [Box<dyn FrontEnd>], &mut Self) -> T) -> T {
        let mut all = self.front_ends.take().expect("a front end's turn does not nest in another");
        let outcome = work(&mut all, self);
        self.front_ends = Some(all);
        outcome
    }
}
