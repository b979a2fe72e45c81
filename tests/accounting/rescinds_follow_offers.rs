//! A rescind never overtakes its offer, and an offer that is dead can do no harm.
//!
//! In Aurora (AURORA-1933) an offer of revocable resources was rescinded within milliseconds. The rescind was
//! handled first, the dead offer then entered the scheduler's pool, and a launch on it failed.

#[path = "../../sdk/client/tests/session/mock.rs"]
mod mock;

use std::time::Duration;

use apportion_client::OfferPool;
use apportion_core::{Config, Effect, OfferInfo, Subscription};
use apportion_proto::v1::{self, framework_event as wire};
use apportion_types::{TaskReason, TaskState};

use crate::world::*;

/// `f` is offered an agent's own resources and then its spare ones, whose estimate falls before anything else happens.
fn estimate_falls() -> (World, [OfferInfo; 2]) {
    let mut world = World::new();
    world.wait(secs(10)).join_as(Subscription { revocable_aware: true, ..subscription("f", "web") });
    assert_eq!(world.add_agent("a", "mem:64").offered(), ["f a mem:64"]);
    assert_eq!(world.change_total("a", "mem:64;cpus[revocable]:4").offered(), ["f a cpus[revocable]:4"]);
    let offers = world.offers().try_into().unwrap();
    world.change_total("a", "mem:64;cpus[revocable]:1");
    (world, offers)
}

/// The effects as the events that a master would send. `made` is every offer so far, oldest first.
fn events(world: &mut World, made: &[OfferInfo]) -> Vec<wire::Event> {
    let mut made = made.iter().map(|offer| v1::Offer { id: offer.id.clone(), ..v1::Offer::default() });
    let event = |effect| match effect {
        Effect::Offered(keys) => wire::Event::Offers(wire::Offers { offers: made.by_ref().take(keys.len()).collect() }),
        Effect::Rescinded { offer, cause } => {
            wire::Event::Rescinded(wire::Rescinded { offer_id: offer.id, reason: cause.to_string() })
        }
        other => panic!("unexpected {other:?}"),
    };
    world.take_effects().into_iter().map(event).collect()
}

/// The pool of a real client that has been sent these events.
async fn pool_after(events: Vec<wire::Event>) -> OfferPool {
    let (mut framework, session) = mock::Master::start().connect(apportion_client::Subscription::new("f")).await;
    let mut pool = OfferPool::new();
    for event in events {
        session.send(event);
        pool.apply(&mock::soon(framework.next()).await.unwrap());
    }
    pool
}

fn hand_out_all(pool: &mut OfferPool) -> Vec<String> {
    pool.take_all(|_| true).into_iter().map(|offer| offer.id).collect()
}

fn history(world: &World, offer: &OfferInfo) -> Vec<String> {
    let events = world.offer_history(&offer.id).unwrap().events;
    events.iter().map(|(at, event)| format!("{} s: {}, {event}", at.as_secs_f64(), event.kind())).collect()
}

#[test]
fn a_falling_estimate_rescinds_the_offer_that_it_affects_without_waiting_for_a_round() {
    let (mut world, _) = estimate_falls();
    assert_eq!(world.rescinded(), ["f a cpus[revocable]:4"]);
    assert_eq!(world.outstanding(), ["f a mem:64"]);
    assert_eq!(world.offered(), ["f a cpus[revocable]:1"]);
}

#[test]
fn effects_come_in_the_order_in_which_things_happened() {
    let (mut world, [_, dead]) = estimate_falls();
    let effects = world.settle().take_effects();
    let [Effect::Offered(_), Effect::Offered(_), Effect::Rescinded { offer, .. }, Effect::Offered(_)] = &effects[..]
    else {
        panic!("{effects:#?}");
    };
    assert_eq!(offer.id, dead.id);
}

#[tokio::test]
async fn the_clients_pool_never_hands_out_the_rescinded_offer() {
    let (mut world, offers) = estimate_falls();
    let mut pool = pool_after(events(&mut world, &offers)).await;
    let [live, dead] = offers;
    assert_eq!(pool.take(&dead.id), None);
    assert_eq!((hand_out_all(&mut pool), pool.unknown_offers()), (vec![live.id], 0));
}

#[tokio::test]
async fn a_pool_that_gets_the_rescind_first_counts_that_and_still_keeps_the_offer_out() {
    let (mut world, offers) = estimate_falls();
    let mut pool = pool_after(events(&mut world, &offers).into_iter().rev().collect()).await;
    let [live, _] = offers;
    assert_eq!((hand_out_all(&mut pool), pool.unknown_offers()), (vec![live.id], 1));
}

#[test]
fn a_launch_on_the_rescinded_offer_is_told_when_and_why_and_changes_nothing() {
    let (mut world, [_, dead]) = estimate_falls();
    world.wait(Duration::from_millis(250)).take_effects();
    let before = world.books();
    world.accept("f", accept(&dead, [task("t", "cpus[revocable]:1")])).unwrap();

    let effects = world.take_effects();
    let [Effect::UnknownOffers { .. }, Effect::Status(status)] = &effects[..] else { panic!("{effects:#?}") };
    assert_eq!((status.state, status.reason), (TaskState::Dropped, Some(TaskReason::InvalidOffer)));
    let why = "was rescinded 0.25 s ago, at 10: its agent no longer has all that was offered";
    assert_eq!(status.message, format!("the offer {:?} {why}", dead.id));
    assert_eq!(world.books(), before);
}

#[test]
fn a_good_offer_that_is_accepted_together_with_the_rescinded_one_is_not_lost() {
    let (mut world, [live, dead]) = estimate_falls();
    let mut answer = accept(&live, [task("t", "mem:64")]);
    answer.offers.push(dead.id);
    assert!(world.launch_by("f", answer).unwrap_err().contains("was rescinded"));
    assert_eq!(world.offered(), ["f a cpus[revocable]:1;mem:64"]);
}

#[test]
fn answers_to_offers_that_are_not_outstanding_are_counted_and_reported() {
    let (mut world, [live, dead]) = estimate_falls();
    world.take_effects();
    world.decline("f", &[dead.id.clone(), live.id, "stranger".into()], None).unwrap();

    let effects = world.take_effects();
    let [Effect::UnknownOffers { offers, .. }, Effect::Answered { .. }] = &effects[..] else { panic!("{effects:#?}") };
    assert_eq!(*offers, [&dead.id, "stranger"]);
    assert_eq!(world.summary().unknown_offers, 2);
}

#[test]
fn a_reclaimers_rescind_of_an_offer_that_has_just_been_answered_is_counted_and_frees_nothing() {
    let mut world = World::new();
    let offer = world.add_agent("a", "cpus:2").join("f", "web").offer_on("a");
    let proposal = world.force_quota("web", "", "cpus:1").propose();
    world.launch_by("f", accept(&offer, [task("t", "cpus:1")])).unwrap();

    assert_eq!(world.commit(proposal).rescinded, 0);
    assert_eq!(world.summary().unknown_offers, 1);
    assert_eq!(world.agents()[0].free, resources("cpus:1"));
}

#[test]
fn the_history_of_the_rescinded_offer_has_its_whole_life_and_stays_short() {
    let (mut world, [_, dead]) = estimate_falls();
    let answer_late = |world: &mut World| world.wait(secs(1)).accept("f", accept(&dead, [])).unwrap();
    answer_late(&mut world);
    assert_eq!(
        history(&world, &dead),
        [
            "10 s: made, decided by the allocator drf",
            "10 s: rescinded, its agent no longer has all that was offered",
            "11 s: answered_late, the answer changed nothing",
        ]
    );
    (0..100).for_each(|_| answer_late(&mut world));
    assert_eq!(history(&world, &dead).len(), 8);
}

#[test]
fn histories_tell_every_other_end_and_which_policy_decided() {
    let mut world = World::with(Config { offer_timeout: Some(secs(20)), ..config() }, policies(None));
    world.join("f", "web");
    let offers = [("a", "cpus:1"), ("b", "cpus:1"), ("c", "cpus:1"), ("d", "mem:64")]
        .map(|(agent, total)| world.add_agent(agent, total).offer_on(agent));
    world.wait(secs(1)).launch_on("a", "cpus:1").unwrap();
    world.wait(secs(1)).decline_on("b", secs(60));
    world.wait(secs(1)).call_set_quota("web", "", "cpus:1");
    world.wait(secs(17));

    let ends = [
        "1 s: accepted, with 1 step",
        "2 s: declined, for 60 s",
        "3 s: rescinded, the reclaimer limits took it back: role web would be over its limit on cpus",
        "20 s: expired, it was not answered in time",
    ];
    for (offer, end) in offers.iter().zip(ends) {
        assert_eq!(history(&world, offer), ["0 s: made, decided by the allocator drf", end]);
    }
}
