//! The wording of each thing that `explain` can say, about real decisions.

use std::sync::Arc;
use std::time::Duration;

use apportion_abi::wire;
use apportion_core::PolicyKind::{Allocator, Placer, Reclaimer};
use apportion_core::{
    Accept, AgentTest, Demand, Dependency, Expected, Finding, JobSpec, Proposal, Question, ServingOrder, Step, Subject,
    SubjectKind, Subscription, TaskSpec, TaskStatus, Wanted,
};
use apportion_core_kit::rogue::{Rogue, rogue};
use apportion_core_kit::{RUNTIME, Rig, choice, demand, finished, gang, named_job, shipped};
use apportion_runtime::Policies;
use apportion_types::{Command, Role, TaskState};

pub(crate) const DRF: ServingOrder = ServingOrder::DominantShare { ignored: Vec::new() };

pub(crate) fn drf() -> Rig {
    let mut rig = Rig::new("drf", "pack");
    rig.cluster.name_policies(["drf", "pack", "limits"]);
    rig
}

pub(crate) fn lines(findings: &[Finding]) -> Vec<String> {
    let line = |it: &Finding| {
        let command = it.command.as_ref().map(|command| format!(" $ {command}")).unwrap_or_default();
        format!("{}: {}{command}", it.code, it.text)
    };
    findings.iter().map(line).collect()
}

fn question(name: &str) -> Question {
    Question { name: name.into(), ..Question::default() }
}

fn findings(rig: &Rig, name: &str) -> Vec<Finding> {
    rig.cluster.view().explain(&question(name), &DRF).unwrap().findings
}

fn said(rig: &Rig, name: &str) -> Vec<String> {
    lines(&findings(rig, name))
}

#[track_caller]
fn assert_says(rig: &Rig, name: &str, expected: &[&str]) {
    let said = said(rig, name);
    let missing: Vec<_> = expected.iter().filter(|&line| said.iter().all(|it| it != line)).collect();
    assert!(missing.is_empty(), "{missing:#?} is not in {said:#?}");
}

#[test]
fn a_limit_is_named_with_its_role_its_use_and_the_command_that_raises_it() {
    let mut rig = drf();
    rig.agent("n", "cpus:8;mem:64").quota("o'rg", "", "cpus:3;mem:32").job("j", "o'rg/team", "cpus:1", 5).wait(4);
    assert_eq!(
        said(&rig, "j")[1..],
        [
            "limit_use: Role o'rg is limited to cpus:3 and has cpus:3 used, which leaves cpus:0. What waits needs \
             cpus:2, and its next task cpus:1. $ apportion quota set 'o'\\''rg' --limit 'cpus:5;mem:32'",
            "agents_with_room: On the only agent, there is room for it."
        ]
    );
    assert_eq!(said(&rig, "j")[0], "limit: The allocator drf said 4 s ago: role o'rg would be over its limit on cpus.");
    assert_eq!(findings(&rig, "o'rg")[0].about.as_deref(), Some("job job-0-1 (j)"));
    assert_eq!(
        said(rig.quota("o'rg", "", "cpus:5;mem:32").settle(), "j"),
        ["running: It has 5 live tasks, and none is waiting."]
    );
    assert_eq!(
        said(&rig, "o'rg"),
        [
            "no_demand: It is asking for nothing.",
            "limit_use: Role o'rg is limited to cpus:5 and has cpus:5 used, which leaves cpus:0."
        ]
    );
}

#[track_caller]
fn assert_remedy(rig: &Rig, name: &str, code: &str, expected: &str) {
    let finding = findings(rig, name).into_iter().find(|it| it.code == code);
    assert_eq!(finding.and_then(|it| it.remedy).as_deref(), Some(expected), "in {:#?}", said(rig, name));
}

#[test]
fn waiting_is_advised_only_where_it_can_get_past_a_limit() {
    let mut rig = drf();
    rig.agent("n", "cpus:64").quota("a", "", "cpus:3").job("many", "a", "cpus:1", 9).settle();
    rig.job("large", "a", "cpus:4", 1).submit("gang", gang("a", "cpus:1", 4)).settle();
    assert_remedy(&rig, "many", "limit_use", "Wait for the role to give something back, or raise the limit.");
    for job in ["large", "gang"] {
        assert_remedy(&rig, job, "limit_use", "Raise the limit, or ask for less at a time.");
    }
}

fn commands(rig: &Rig, name: &str) -> Vec<String> {
    findings(rig, name).into_iter().filter_map(|it| it.command).collect()
}

#[test]
fn one_command_raises_all_that_a_limit_is_short_of() {
    let mut rig = drf();
    rig.agent("n", "cpus:8;disk:8;mem:64").quota("a", "", "cpus:1;disk:5;mem:8").job("j", "a", "cpus:2;mem:16", 1);
    assert_eq!(commands(rig.settle(), "j"), ["apportion quota set a --limit 'cpus:2;disk:5;mem:16'"; 2]);
    assert_eq!(rig.quota("a", "", "cpus:2;disk:5;mem:16").settle().placed("j"), ["n"]);
}

#[test]
fn a_job_that_could_not_start_as_the_first_is_not_told_to_get_ahead() {
    let mut rig = Rig::new("backfill", "pack");
    rig.agent("n", "cpus:4").job("old", "a", "cpus:4", 1).settle().job("first", "a", "cpus:4", 1).settle();
    rig.job("j", "a", "cpus:3", 1).job("huge", "a", "cpus:5", 1).job("over", "b", "cpus:3", 1).settle();
    rig.quota("b", "", "cpus:2").settle();
    assert_eq!(commands(&rig, "j"), ["apportion explain job-0-2"]);
    assert!(commands(&rig, "over").is_empty() && commands(&rig, "huge").is_empty());
}

#[test]
fn room_on_an_agent_is_not_said_to_hold_a_gang() {
    let mut rig = drf();
    rig.agent("n", "cpus:2").quota("a", "", "cpus:1").submit("gang", gang("a", "cpus:1", 2)).settle();
    assert_says(&rig, "gang", &["agents_with_room: On the only agent, there is room for at least one of its tasks."]);
}

#[test]
fn headroom_under_a_limit_is_traced_to_that_limit() {
    let mut rig = drf();
    rig.agent("n", "cpus:64").quota("org", "cpus:3", "cpus:4").quota("org/web", "cpus:3", "");
    rig.job("j", "org/batch", "cpus:2", 1).settle();
    assert_remedy(&rig, "j", "kept_for", "Lower that guarantee, or raise the limit of role org.");
    assert_eq!(rig.quota("org", "cpus:3", "cpus:5").settle().placed("j"), ["n"]);
}

#[test]
fn nested_guarantees_are_lowered_from_the_inside() {
    let mut rig = drf();
    rig.agent("n", "cpus:6").quota("org", "cpus:5", "").quota("org/web", "cpus:4", "").job("j", "b", "cpus:2", 1);
    assert_eq!(
        commands(rig.settle(), "j")[0],
        "apportion quota set org/web --guarantee cpus:0 && apportion quota set org --guarantee cpus:0"
    );
    assert_eq!(rig.quota("org/web", "cpus:0", "").quota("org", "cpus:0", "").settle().placed("j"), ["n"]);
}

#[test]
fn more_agents_are_not_advised_for_a_job_that_only_its_limit_holds_back() {
    let mut rig = drf();
    rig.agent("full", "cpus:1").quota("a", "", "cpus:1").job("j", "a", "cpus:1", 2).settle();
    let found = findings(rig.agent("empty", "cpus:1").settle(), "j");
    let advised = Vec::from_iter(found.iter().map(|it| (it.code, it.remedy.is_some())));
    assert_eq!(advised, [("limit", false), ("limit_use", true), ("agents_busy", false), ("agents_with_room", false)]);
}

#[test]
fn an_id_in_a_command_never_passes_for_a_flag() {
    let mut rig = drf();
    rig.agent("--help", "cpus:1").cluster.deactivate_agent("--help").unwrap();
    let said = said(rig.job("j", "a", "cpus:1", 1).settle(), "j");
    assert!(said.iter().any(|it| it.ends_with("$ apportion reactivate -- --help")), "{said:#?}");
}

#[test]
fn a_task_on_an_unreachable_agent_is_not_said_to_have_ended() {
    let mut rig = drf();
    let offers = vec![rig.agent("n", "cpus:1").framework("f", "a").settle().cluster.view().offers().remove(0).id];
    let (resources, command) = ("cpus:1".parse().unwrap(), Command::new(["true"]));
    let steps = vec![Step::Launch(TaskSpec { id: "t".into(), resources, command, ..TaskSpec::default() })];
    rig.cluster.accept("f", Accept { offers, steps, ..Accept::default() }).unwrap();
    rig.cluster.disconnect_agent("n").unwrap();
    assert_eq!(
        said(rig.wait(75).wait(5), "t"),
        ["agents_unreachable: Its agent n is unreachable. It may still be running, but counts for nothing."]
    );
}

#[test]
fn headroom_is_traced_to_the_guarantees_that_it_is_kept_for() {
    let mut rig = drf();
    rig.agent("n", "cpus:6")
        .quota("web", "cpus:5", "")
        .job("w", "web", "cpus:1", 1)
        .job("j", "b", "cpus:2", 1)
        .settle();
    assert_eq!(
        said(&rig, "j")[..2],
        [
            "headroom: The allocator drf said 0 s ago: what is free of cpus is kept for other roles' guarantees.",
            "kept_for: Role web is guaranteed cpus:5 and has cpus:1, so it is owed cpus:4. \
             $ apportion quota set web --guarantee cpus:1"
        ]
    );
    assert_says(&rig, "web", &["below_guarantee: Role web is guaranteed cpus:5 and has cpus:1, so it is owed cpus:4."]);
    assert_remedy(&rig, "j", "kept_for", "Lower that guarantee, or add agents.");
    assert_eq!(rig.quota("web", "cpus:1", "").settle().placed("j"), ["n"]);
}

#[test]
fn agents_are_counted_by_what_is_in_the_way() {
    let mut rig = drf();
    rig.agent_with("busy", "cpus:4", "rack:a").job("other", "b", "cpus:3", 1).settle();
    rig.agent("unracked1", "cpus:4").agent("unracked2", "cpus:4").agent_with("small", "cpus:1", "rack:a");
    rig.agent_with("reserved", "cpus(web):4", "rack:a").agent_with("off", "cpus:4", "rack:a");
    rig.agent_with("lost", "cpus:4", "rack:a").cluster.disconnect_agent("lost").unwrap();
    rig.cluster.deactivate_agent("off").unwrap();
    rig.wait(80).agent_with("away", "cpus:4", "rack:a").cluster.disconnect_agent("away").unwrap();
    rig.submit("j", Demand { constraints: vec!["rack=a".parse().unwrap()], ..demand("b", "cpus:2", 1) }).wait(5);
    assert_eq!(
        said(&rig, "j"),
        [
            "no_room: The allocator drf said 5 s ago: no suitable agent has enough free resources.",
            "agents_unmatched: On 2 of 7 agents, the constraint rack=a fails.",
            "agents_too_small: On 1 of 7 agents, there is less than cpus:2 in all.",
            "agents_reserved: On 1 of 7 agents, reservations, volumes or disks leave role b less than cpus:2.",
            "agents_out_of_service: On 1 of 7 agents, an operator has stopped new work. $ apportion reactivate off",
            "agents_away: The master is waiting for 1 of 7 agents to connect again, for up to 70 s more.",
            "agents_busy: On 1 of 7 agents, less than cpus:2 is free (at most cpus:1).",
            "agents_unreachable: That leaves out 1 unreachable agent. $ apportion agents",
        ]
    );
    assert_remedy(&rig, "j", "agents_busy", "Wait for something to be freed, ask for less, or add agents.");
    let unreserve = "Run in a role that they are reserved for, or give some back with `apportion unreserve`.";
    assert_remedy(&rig, "j", "agents_reserved", unreserve);
}

#[test]
fn long_lists_are_cut_short_and_counted() {
    let mut rig = drf();
    for n in 1..=4 {
        rig.quota(&format!("r{n}"), &format!("mem:{n}"), "").framework(&format!("f{n}"), &format!("o{n}"));
        rig.agent(&format!("n{n}"), "cpus:1").settle();
    }
    rig.agent("m", "mem:10").job("j", "a", "mem:1", 1).job("k", "a", "cpus:1", 1).settle();
    assert_says(&rig, "j", &["more: Smaller amounts are owed to 1 more role."]);
    assert_says(&rig, "k", &["more: Offers are also out to 1 more framework."]);
}

#[test]
fn shares_of_several_gpus_do_not_add_up() {
    let mut rig = drf();
    rig.agent("n", "gpus:2").job("shares", "a", "gpus:0.6", 2).settle().job("j", "a", "gpus:0.5", 1).settle();
    assert_says(&rig, "j", &["agents_fragmented: On the only agent, gpus:0.5 is free, but not in one piece."]);
}

#[test]
fn what_no_agent_could_hold_is_said_to_be_so() {
    let mut rig = drf();
    rig.job("large", "a", "cpus:5", 1).submit("gang", gang("a", "cpus:4", 2));
    rig.submit("picky", Demand { constraints: vec!["rack".parse().unwrap()], ..demand("a", "cpus:1", 1) });
    assert_eq!(said(&rig, "large"), ["no_agents: It cannot start on today's agents: the cluster has no agents."]);
    rig.agent("n", "cpus:4").job("new", "a", "cpus:1", 1);
    assert_eq!(said(&rig, "new")[0], "no_reason: The policies have given no reason for its wait.");
    for (job, code, why) in [
        ("large", "too_large", "no agent has more than cpus:4"),
        ("gang", "gang_too_large", "the gang needs more than the cluster's cpus:4"),
        ("picky", "unmatched", "no agent matches rack"),
    ] {
        assert_says(rig.settle(), job, &[&format!("{code}: It cannot start on today's agents: {why}.")]);
    }
}

#[test]
fn whoever_sits_on_offers_is_named_with_their_age() {
    let mut rig = drf();
    rig.agent("m", "cpus:2").settle().framework("f", "a").wait(7).agent("n", "cpus:2").wait(3);
    let offers = "2 offers of cpus:4 in all, the oldest made 10 s ago.";
    let sitting = format!("offered_to_others: The framework f is sitting on {offers}");
    assert_says(rig.job("j", "b", "cpus:1", 1).framework("g", "b").settle(), "j", &[&sitting]);
    assert_says(&rig, "g", &["agents_busy: On all 2 agents, too little is free for an offer.", &sitting]);
    assert_remedy(&rig, "j", "offered_to_others", "Have it answer them, or set the master's offers.timeout.");
    assert_says(&rig, "f", &[&format!("unanswered: It has yet to answer {offers}")]);
}

#[test]
fn filters_are_given_with_their_ends() {
    let mut rig = drf();
    rig.agent("m", "cpus:2").framework("f", "a").settle().decline_all(60).agent("n", "cpus:2").settle();
    assert_eq!(
        said(rig.decline_all(600).wait(10), "f"),
        [
            "filtered: The allocator drf said 10 s ago: the framework has declined what is free.",
            "agents_declined: On all 2 agents, the framework has a filter. That on m ends in 50 s, and the last in 9 min."
        ]
    );
    assert_remedy(&rig, "f", "agents_declined", "Wait, or have the framework revive, which clears its filters.");
    rig.suppress("f").request("g", demand("a", "cpus:1", 1)).settle().decline_all(30).settle().decline_all(40).settle();
    assert!(
        said(&rig, "g").iter().any(|it| it.contains("ends in 30 s, and the last in 40 s")),
        "{:#?}",
        said(&rig, "g")
    );
}

#[test]
fn a_framework_may_be_suppressed_away_or_unable_to_take_what_is_free() {
    let mut rig = drf();
    rig.agent("gpu", "cpus:1;gpus:1").agent("kept", "cpus(web):1").agent("crumb", "cpus:0.001");
    let failover = Duration::from_secs(90);
    rig.cluster.subscribe(Subscription { id: Some("f".into()), failover, ..Subscription::default() }).unwrap();
    let expected = [
        "agents_with_gpus: On 1 of 3 agents, there are GPUs, and the framework has not said that it can use them.",
        "agents_reserved: On 1 of 3 agents, what is free is reserved for other roles, or of a kind that it cannot be offered.",
    ];
    assert_says(rig.settle(), "f", &expected);
    assert_eq!(
        said(rig.suppress("f"), "f"),
        [
            "no_demand: It is asking for nothing.",
            "suppressed: Offers are suppressed for framework f in role *, so only requests are served there."
        ]
    );
    assert_remedy(&rig, "f", "suppressed", "Have the framework revive the role.");
    rig.cluster.disconnect_framework("f").unwrap();
    assert_eq!(
        said(rig.wait(10), "f"),
        ["disconnected: It is not connected, so it gets no offers. In 80 s it is removed, with its tasks."]
    );
}

#[test]
fn crumbs_and_a_frameworks_own_conditions_keep_offers_away() {
    let mut rig = drf();
    rig.agent("n", "cpus:1").job("most", "a", "cpus:0.995", 1).settle();
    let test =
        AgentTest { key: Arc::new([]), failure: "the framework's offer constraints fail", admits: Arc::new(|_| false) };
    let tests = [(Role::default(), test)].into();
    rig.cluster.subscribe(Subscription { id: Some("picky".into()), tests, ..Subscription::default() }).unwrap();
    rig.framework("f", "b").settle();
    assert_says(&rig, "picky", &["agents_unmatched: On the only agent, the framework's offer constraints fail."]);
    assert_says(&rig, "f", &["agents_busy: On the only agent, too little is free for an offer."]);
}

#[test]
fn the_order_is_told_only_as_far_as_it_is_known() {
    let mut rig = drf();
    rig.agent("n", "cpus:4").job("first", "a", "cpus:1", 5).settle().job("j", "a", "cpus:1", 1);
    rig.job("rival", "b", "cpus:1", 1).settle();
    let expected = [
        "fair_order: Role a has a share of 100.0% at weight 1, which puts it in place 2 of the 2 sibling roles that \
         want more, ties and guarantees aside. First is b, with 0.0% at weight 1.",
        "queue: In its role it is tried after 1 other request, by priority and then by arrival.",
    ];
    assert_says(&rig, "j", &expected);
    assert_remedy(&rig, "j", "fair_order", "A greater weight would move it up.");
    assert_remedy(&rig, "j", "queue", "A higher priority would put it first.");
    assert_eq!(rig.finish("first", 1).settle().placed("rival").len(), 1);

    rig.cluster.name_policies(["mine", "pack", "limits"]);
    assert_eq!(
        lines(&rig.cluster.view().explain(&question("j"), &ServingOrder::Unknown).unwrap().findings).last().unwrap(),
        "order_unknown: Role a has a dominant share of 75.0%. The master does not know in what order the allocator \
         mine serves."
    );
}

#[test]
fn under_fifo_a_job_is_behind_the_first() {
    let mut rig = Rig::new("fifo", "pack");
    rig.cluster.name_policies(["fifo", "pack", "limits"]);
    rig.agent("n", "cpus:4").job("first", "a", "cpus:3", 2).job("j", "b", "cpus:1", 1).settle();
    assert_eq!(
        lines(&rig.cluster.view().explain(&question("j"), &ServingOrder::Arrival).unwrap().findings),
        [
            "behind: The allocator fifo said 0 s ago: job-0-1 must be served first. $ apportion explain job-0-1",
            "agents_with_room: On the only agent, there is room for it.",
            "queue: The allocator fifo serves in order of arrival, with 1 waiting request ahead of it."
        ]
    );
}

#[test]
fn a_gang_tells_how_far_it_has_gathered() {
    let mut rig = drf();
    rig.agent("n", "cpus:4").job("stream", "s", "cpus:1", 100).settle().submit("gang", gang("g", "cpus:2", 2)).settle();
    rig.finish("stream", 1).settle().finish("stream", 3).wait(10);
    let gathering = "gathering: Room is being gathered for 2 tasks and is complete for 1. It holds cpus:3 so far, and \
                     gives up in 50 s.";
    assert_says(&rig, "gang", &[gathering]);
    assert_says(&rig, "stream", &["agents_held: On the only agent, what it needs is held for other waiting tasks."]);
    assert_says(
        rig.wait(55),
        "gang",
        &["gathering_paused: It did not gather its room in time, and may try again in 55 s."],
    );
}

#[test]
fn preemption_is_told_from_both_sides() {
    let mut rig = Rig::reclaiming(r#"drf {"lend": true}"#, "preempt");
    rig.cluster.name_policies(["drf", "pack", "preempt"]);
    rig.agent("n", "cpus:2").quota("owner", "cpus:2", "").job("borrower", "b", "cpus:2", 1).settle();
    rig.job("j", "owner", "cpus:2", 1).wait(10);
    assert_says(
        &rig,
        "j",
        &["preempting: To make room, the reclaimer is preempting 1 task, with up to 20 s of grace left."],
    );
    assert_eq!(
        said(&rig, "job-0-1.0"),
        [
            "running: It was launched on n 10 s ago, and is staging.",
            "being_preempted: It will be killed in 20 s, preempted by the reclaimer preempt: role owner is short of \
             its guarantee of cpus."
        ]
    );
}

#[test]
fn a_task_tells_how_it_is_ending_and_its_job_how_it_ended() {
    let mut rig = drf();
    rig.agent("n", "cpus:2").job("j", "a", "cpus:1", 1).job("k", "a", "cpus:1", 1).settle();
    let (state, message) = (TaskState::Failed, "out of memory".to_owned());
    let failure = TaskStatus { state, message, exit_code: Some(9), ..finished(&rig.launches("j")[0]) };
    rig.cluster.update_task(failure).unwrap();
    let ending = "task_ended: It ended as failed on n 2 s ago, with exit code 9: out of memory. \
                  $ apportion logs --framework=jobs job-0-1.0";
    let ended = "ended: It ended 2 s ago, with 0 of 1 task finished. $ apportion retry job-0-1";
    assert_eq!(said(rig.wait(2), "j"), [ended, ending]);
    assert_eq!(said(&rig, "job-0-1.0"), [ending]);

    rig.cluster.kill_job("k").unwrap();
    rig.cluster.disconnect_agent("n").unwrap();
    assert_eq!(
        said(&rig, "job-0-2.0")[1..],
        [
            "being_killed: Its agent has been told to kill it.",
            "agents_away: Its agent is not connected, and counts as unreachable in 75 s."
        ]
    );
}

#[test]
fn an_offer_tells_who_made_it_and_how_it_ended() {
    let mut rig = drf();
    let offer = rig.agent("n", "cpus:2").framework("f", "a").wait(3).cluster.view().offers().remove(0).id;
    assert_eq!(
        said(&rig, &offer),
        ["unanswered: It was made 3 s ago by the allocator drf, and the framework f has yet to answer it."]
    );
    assert_eq!(
        said(rig.quota("a", "", "cpus:0").wait(1), &offer),
        ["ended: It was made 4 s ago by the allocator drf, and rescinded 1 s ago: the reclaimer limits took it back: \
          role a would be over its limit on cpus."]
    );
}

#[test]
fn a_third_partys_reason_comes_first_and_keeps_its_authors_name() {
    // Gives the rogue's text as the reason for the request, and declines it.
    let declining = "(i32.store (i32.const 1028) (local.get 1)) (i32.store8 (i32.const 1040) (i32.const 8))
        (i32.store (i32.const 1048) (i32.const 400)) (i32.store (i32.const 1052) (i32.const 14))
        (call $explain (i32.const 1024) (i32.const 1))
        (i32.store8 (i32.const 64) (i32.const 1)) (i32.store8 (i32.const 72) (i32.const 1))";
    let imports = r#"(import "apportion:policy/host@1.1.0" "explain" (func $explain (param i32 i32)))"#;
    let file = Rogue { imports, ..rogue(Placer, declining) }.file();
    let placer = RUNTIME.load(Placer, &choice(file.path().to_str().unwrap(), "{}")).unwrap();
    let mut rig = Rig::under(Policies::new(shipped(Allocator, "drf"), placer, shipped(Reclaimer, "limits"), 0));
    rig.cluster.name_policies(["drf", "rogue", "limits"]);
    rig.agent("n", "cpus:1").job("j", "a", "cpus:1", 1).settle().cluster.name_policies(["drf", "pack", "limits"]);
    assert_eq!(said(&rig, "j")[0], r"other: The placer rogue said 0 s ago: last\nwords\u{1b}[2J.");
    assert_eq!(findings(&rig, "j").remove(0).policy.map(|it| it.kind), Some(Placer));
}

#[test]
fn reasons_that_the_shipped_allocators_seldom_give_have_their_words_too() {
    let mut rig = drf();
    rig.agent("n", "cpus:1").quota("owner", "cpus:1", "").job("j", "a", "cpus:1", 1);
    let owner = wire::RoleResource { role: 0, resource: 0 };
    for (cause, code, why) in [
        (wire::Cause::TooSmall, "below_minimum", "what is free is less than the minimum offer"),
        (wire::Cause::Idle(1500), "idle", "it went unused for 1.5 s while others were waiting"),
        (wire::Cause::Guarantee(owner), "guarantee", "role owner is short of its guarantee of cpus"),
    ] {
        let mut proposal = Proposal::default();
        proposal.explain(Allocator, [wire::Reason { about: wire::Waiter::Everyone, cause }]);
        rig.cluster.begin_round(Wanted::default());
        rig.cluster.commit(proposal);
        assert_eq!(said(&rig, "j")[0], format!("{code}: The allocator drf said 0 s ago: {why}."));
    }
}

#[test]
fn a_job_that_asks_for_nothing_says_what_it_waits_for() {
    let mut rig = drf();
    rig.agent("n", "cpus:1").agent("other", "cpus:1").job("hog", "a", "cpus:1", 1).settle();
    let spec = |name| named_job(name, demand("a", "cpus:1", 1));
    let after = vec![Dependency { job: "held".into(), expected: Expected::Completed }];
    for spec in [
        JobSpec { on_hold: true, ..spec("held") },
        JobSpec { after, ..spec("next") },
        JobSpec { retries: 1, ..spec("j") },
    ] {
        rig.cluster.submit_job(spec).unwrap();
    }
    rig.settle();
    assert_says(&rig, "held", &["on_hold: It asks for nothing more now: it is on hold. $ apportion release job-0-2"]);
    let dependency = "it depends on job-0-2, which has to complete. $ apportion explain job-0-2";
    assert_says(&rig, "next", &[&format!("dependency: It asks for nothing more now: {dependency}")]);
    rig.cluster.kill_job("held").unwrap();
    let cause = "its dependency can never be met: job-0-2 had to complete, and was killed.";
    assert_says(&rig, "next", &[&format!("given_up: It was given up: {cause}")]);

    let failure = TaskStatus { state: TaskState::Failed, ..finished(&rig.launches("j")[0]) };
    rig.cluster.update_task(failure).unwrap();
    assert_says(&rig, "j", &["backing_off: It asks for nothing more now: it backs off for 1 s more before a retry."]);
    assert_says(
        rig.wait(1),
        "j",
        &[
            "agents_avoided: On 1 of 2 agents, it failed last time or the placer refused it, and it keeps away for 60 s more.",
        ],
    );
}

#[test]
fn agents_without_a_jobs_volume_are_counted() {
    let mut rig = drf();
    rig.agent("with", "cpus:1;disk(a)[volume=v shared]:8").agent("without", "cpus:4");
    let mut command = Command::new(["true"]);
    command.volumes.insert("v".into(), "in".into());
    rig.cluster
        .submit_job(JobSpec {
            name: "j".into(),
            demand: demand("a", "cpus:1", 2),
            command: command.into(),
            ..JobSpec::default()
        })
        .unwrap();
    assert_says(rig.settle(), "j", &["agents_unmatched: On 1 of 2 agents, a shared volume that it needs is missing."]);
}

#[test]
fn names_are_resolved_or_refused_with_a_way_out() {
    let mut rig = drf();
    rig.job("web", "web", "cpus:1", 1).job("train", "job-0-1", "cpus:1", 1);
    for _ in 0..2 {
        rig.cluster.subscribe(Subscription { name: "twin".into(), ..Subscription::default() }).unwrap();
    }
    let subject = |question: Question| rig.cluster.view().explain(&question, &DRF).map(|it| it.subject);
    let refusal = |name| subject(question(name)).unwrap_err().to_string();
    assert_eq!(refusal("web"), r#""web" names a job and a role; say which, as in --kind job"#);
    assert!(matches!(subject(Question { kind: Some(SubjectKind::Role), ..question("web") }), Ok(Subject::Role(_))));
    assert!(matches!(subject(question("job-0-1")), Ok(Subject::Job(_))));
    assert!(refusal("twin").starts_with(r#"2 frameworks are named "twin"; give one's id: "#));
    assert!(refusal("trian").ends_with(r#"role or offer "trian"; did you mean the job "train"?"#));
    assert!(refusal("job-0-3").ends_with(r#"did you mean the role "job-0-1"?"#));
    assert!(refusal("nothing").ends_with("search the master's log"));
}

#[test]
fn a_busy_role_on_a_large_cluster_is_explained_briefly() {
    let mut rig = drf();
    (0..10_000).for_each(|n| _ = rig.agent(&format!("n{n}"), "cpus:4;mem:4096"));
    (0..100).for_each(|n| _ = rig.job(&format!("j{n}"), "a", "cpus:1;mem:64", 1));

    let said = said(&rig, "a");
    assert!(said.contains(&"agents_with_room: On all 10000 agents, there is room for it.".to_owned()));
    assert_eq!((said.len(), said[8].as_str()), (9, "more: That is 3 of the 100 that are waiting."));
}

#[test]
fn a_reclaimer_says_why_it_kills_nothing() {
    let mut rig = Rig::reclaiming(r#"drf {"lend": true}"#, "preempt");
    rig.cluster.name_policies(["drf", "pack", "preempt"]);
    rig.agent("n", "cpus:4").quota("a", "cpus:3", "").quota("b", "cpus:2", "").job("old", "a", "cpus:1", 4).settle();
    rig.job("plain", "c", "cpus:1", 1).job("beyond", "b", "cpus:3", 1).job("covered", "b", "cpus:2", 1).wait(1);
    let why = |rig: &Rig, job| {
        let finding = findings(rig, job).into_iter().find(|it| it.code == "not_preempting");
        finding.map(|it| it.text.split_once(": ").unwrap().1.to_owned()).unwrap_or_default()
    };
    assert_eq!(why(&rig, "plain"), "it kills only for work that a guarantee covers, unless its settings say more.");
    assert_eq!(why(&rig, "beyond"), "it kills nothing for work beyond what a role is short of its guarantee.");
    assert_eq!(
        why(&rig, "covered"),
        "no tasks that it may kill would make room, without taking a role below its guarantee."
    );
    assert_eq!(why(rig.quota("a", "", "").wait(1), "covered"), "");
}

#[test]
fn under_lending_no_guarantee_elsewhere_is_blamed_for_room_under_a_limit() {
    let mut rig = Rig::new(r#"drf {"lend": true}"#, "pack");
    rig.agent("n", "cpus:64")
        .quota("org", "cpus:3", "cpus:4")
        .quota("org/web", "cpus:3", "")
        .quota("team", "cpus:9", "");
    assert_eq!(
        commands(rig.job("j", "org/batch", "cpus:2", 1).settle(), "j"),
        ["apportion quota set org --limit cpus:5"]
    );
}
