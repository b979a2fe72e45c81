//! Accounting under the real core and the shipped components: five failures of other schedulers that must
//! be impossible here, and thirty allocation cases whose outcomes come from Mesos's tests.

#[path = "../../host/core/tests/cluster/audited.rs"]
mod audited;
mod cases;
mod emptied_roles_end_at_zero;
mod orphaned_operations_give_back;
mod quota_rescinds_exactly;
mod rescinds_follow_offers;
#[path = "../rogue.rs"]
mod rogue;
mod tasks_draw_on_reservations;
mod world;
