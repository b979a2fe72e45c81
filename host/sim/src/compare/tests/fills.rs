use super::*;
use crate::compare::fill;
use crate::compare::measure::Occupancy;

fn fill(nodes: &str, jobs: &str, percent: f64, seed: u64) -> Result<Measured> {
    let trace = read(nodes, jobs, Times::Ignored);
    fill::check(&trace)?;
    fill::run(&trace, percent, seed, &mut policies("fifo"), &mut |_| ())
}

#[test]
fn copies_arrive_up_to_the_target_and_those_that_do_not_fit_are_dropped() {
    let expected =
        [("jobs_completed", 4.0), ("jobs_dropped", 6.0), ("gpu_allocation_pct", 60.0), ("fragmentation_pct", 40.0)];
    assert_metrics(fill("cpus,gpus,count\n8,2,2", "cpus,gpus\n1,0.6", 150.0, 1), &expected);
}

#[test]
fn a_list_above_the_target_is_cut_short_and_cpus_stand_in_for_gpus() {
    let expected = [("jobs_completed", 5.0), ("jobs_dropped", 0.0), ("cpu_utilisation_pct", 50.0)];
    assert_metrics(fill("cpus\n10", "cpus,count\n1,100", 50.0, 1), &expected);
}

#[test]
fn the_result_depends_on_the_seed_and_not_on_the_order_of_the_rows() {
    let rows = ["a,1,0.3,", "b,2,0.6,", "c,3,1,", "d,9,2,A", "e,4,0,", "f,1,1,none"];
    let run = |rows: &[&str], seed| {
        let jobs = format!("name,cpus,gpus,model\n{}", rows.join("\n"));
        fill("cpus,gpus,model,count\n16,4,A,5\n8,2,B,5", &jobs, 130.0, seed).unwrap().curves
    };
    assert_eq!(run(&rows, 1), run(&rows.into_iter().rev().collect::<Vec<_>>(), 1));
    assert_ne!(run(&rows, 1), run(&rows, 2));
}

#[test]
fn jobs_that_ask_for_nothing_that_fills_are_refused() {
    assert!(fill("cpus,mem\n4,4", "cpus,mem\n0,1", 100.0, 1).unwrap_err().to_string().contains("nothing to fill"));
}

#[test]
fn fragmentation_is_what_a_typical_task_could_not_use() {
    // Of ten tasks, two want no GPU and three want a model that half of the GPUs are not.
    let trace =
        read("cpus,gpus,model\n8,2,A\n8,2,B", "cpus,gpus,model,count\n1,0.5,,5\n1,2,A,3\n1,0,,2", Times::Ignored);
    let mut occupancy = Occupancy::new(&trace);
    trace.machine.registrations().for_each(|agent| occupancy.add_node(&agent));
    assert_eq!(occupancy.fragmentation(), 20.0 + 15.0);
}

#[test]
fn the_mix_counts_the_tasks_of_each_shape() {
    let trace = read("cpus\n1", "cpus,gpus,model,count\n4,0.5,A|B,2\n1,0,,1\n4,0.5,A|B,1", Times::Ignored);
    let expected = json!([
        {"size": {"cpus": 1.0}, "constraints": [], "weight": 1},
        {"size": {"cpus": 4.0, "gpus": 0.5}, "constraints": ["model=A,B"], "weight": 3},
    ]);
    assert_eq!(fill::mix(&trace.workload), expected);
}
