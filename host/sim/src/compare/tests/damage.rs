//! Valid files are damaged at random. Nothing may panic, in reading them or in running what is accepted.

use fastrand::Rng;

use super::input::{self, Reading};
use super::{policies, replay};
use crate::compare::actual;
use crate::testing::damaged;

const NODES: &str = "name,cpus,mem,gpus,model,attributes\nn1,8,4096,2,T4,rack:r1\nn2,4,1024,0,,rack:r2\n";
const JOBS: &str = "name;role;submit;run_time;estimate;cpus;mem;gpus;constraints;gang;priority\n\
                    a;web;0;60;90;1,5;512;0,5;rack=r1;no;1\n\"b\";eng/db;5;10;;2;;1;;yes;-2\n";
const SWF: &str = "; MaxProcs: 16 (8 8)\n1 10 5 60 4 -1 -1 8 120 -1 1 12 3 -1 -1 -1 -1 -1\n";
const SACCT: &str = include_str!("../../../tests/sacct.psv");
const SINFO: &str = include_str!("../../../tests/sinfo.txt");
const SLURM_CONF: &str = include_str!("../../../tests/slurm.conf");
const RECORDING: &str = include_str!("../../../../recording/tests/version-1.jsonl");

#[test]
fn damaged_traces_are_refused_or_run() {
    const ROUNDS: usize = 600;
    let mut rng = Rng::with_seed(1);
    for (valid, nodes) in
        [(JOBS, Some(NODES)), (SWF, None), (RECORDING, None), (SACCT, Some(SINFO)), (SACCT, Some(SLURM_CONF))]
    {
        let mut accepted = 0;
        for _ in 0..ROUNDS {
            let reading = &mut Reading::default();
            let machine = nodes.and_then(|nodes| input::parse_nodes(&damaged(&mut rng, nodes), reading).ok());
            let text = damaged(&mut rng, valid);
            let Ok(mut trace) = input::parse_trace(&text, machine, reading) else { continue };
            accepted += 1;
            trace.skip_impossible_jobs();
            actual::measure(&trace, "rack", None).unwrap();
            let _ = replay(&trace, policies("fifo"));
        }
        assert!(accepted > ROUNDS / 50, "only {accepted} got past the reader of {valid}");
    }
}
