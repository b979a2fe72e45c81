use apportion_core_kit::Rig;

fn rig() -> Rig {
    Rig::new("fifo", "pack")
}

#[test]
fn nothing_passes_the_first_request_that_has_to_wait() {
    let mut rig = rig();
    rig.agent("n", "cpus:4")
        .job("first", "a", "cpus:3", 1)
        .job("second", "b", "cpus:2", 1)
        .job("third", "c", "cpus:1", 1);
    rig.settle();
    assert_eq!(["first", "second", "third"].map(|job| rig.placed(job).len()), [1, 0, 0]);
    assert_eq!(rig.reason("second"), "no suitable agent has enough free resources");
    assert_eq!(rig.reason("third"), "job-0-2 must be served first");
    rig.finish("first", 1).settle();
    assert_eq!(["second", "third"].map(|job| rig.placed(job).len()), [1, 1]);
}

#[test]
fn killing_the_first_lets_the_rest_through() {
    let mut rig = rig();
    rig.agent("n", "cpus:4").quota("a", "", "cpus:2").job("old", "a", "cpus:1", 1);
    rig.job("first", "a", "cpus:2", 1).job("second", "b", "cpus:1", 1).settle();
    assert_eq!(rig.reason("first"), "role a would be over its limit on cpus");
    assert_eq!(rig.placed("second").len(), 0);
    rig.cluster.kill_job("first").unwrap();
    assert_eq!(rig.settle().placed("second").len(), 1);
}

#[test]
fn open_demand_gets_what_is_left_once_nothing_waits() {
    let mut rig = rig();
    rig.agent("a", "cpus:4").agent("b", "cpus:1").agent("c", "cpus:1").job("j", "r", "cpus:3", 2);
    assert_eq!(rig.framework("f", "x").framework("g", "y").settle().offers(), [""; 0]);
    assert_eq!(rig.finish("j", 1).settle().offers(), ["f a cpus:1", "g b cpus:1", "f c cpus:1"]);
}
