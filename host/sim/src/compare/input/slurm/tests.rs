use anyhow::Result;

use super::hostlist;
use crate::compare::input::{Reading, parse_nodes, parse_trace};
use crate::compare::trace::Trace;
use crate::compare::workload::Job;

const SACCT: &str = include_str!("../../../../tests/sacct.psv");
const SINFO: &str = include_str!("../../../../tests/sinfo.txt");
const SLURM_CONF: &str = include_str!("../../../../tests/slurm.conf");
const ANY_NODES: &str = "cpus,mem,gpus,count\n64,512G,8,4";

/// An empty `nodes` gives none.
fn read(nodes: &str, jobs: &str) -> Result<(Trace, Reading)> {
    let mut reading = Reading::default();
    let machine = (!nodes.is_empty()).then(|| parse_nodes(nodes, &mut reading)).transpose()?;
    let mut trace = parse_trace(jobs, machine, &mut reading)?;
    trace.skip_impossible_jobs();
    Ok((trace, reading))
}

/// Each job as `describe` puts it, and then what was skipped.
fn described(nodes: &str, jobs: &str, describe: impl Fn(&Job) -> String) -> Vec<String> {
    let workload = read(nodes, jobs).unwrap().0.workload;
    let skipped = workload.skipped().map(|it| format!("{} {:?}", it.rows, it.cause));
    workload.jobs.iter().map(describe).chain(skipped).collect()
}

fn size(job: &Job) -> String {
    format!("{} x {}", job.shape.count, job.shape.size)
}

/// The wait and the run time.
fn times(job: &Job) -> String {
    format!("{:?} {:?}", job.stints[0].start.since(job.submitted), job.run_time)
}

fn nodes(text: &str) -> Vec<String> {
    let machine = parse_nodes(text, &mut Reading::default()).unwrap();
    machine.groups.iter().map(|it| format!("{} {} {}", it.hostnames.join(","), it.resources, it.attributes)).collect()
}

/// The sample with only these fields.
fn with_fields(fields: &str) -> String {
    let header = Vec::from_iter(SACCT.lines().next().unwrap().split('|'));
    let indexes = Vec::from_iter(fields.split(',').map(|field| header.iter().position(|&it| it == field).unwrap()));
    let line = |line: &str| Vec::from_iter(indexes.iter().map(|&it| line.split('|').nth(it).unwrap())).join("|") + "\n";
    SACCT.lines().map(line).collect()
}

#[test]
fn an_export_is_read_as_it_is() {
    let all = |job: &Job| {
        let Job { name, owner, role, labels, time_limit, .. } = job;
        let constraints = Vec::from_iter(job.shape.constraints.iter().map(ToString::to_string)).join(" ");
        format!("{name} {owner} {role} {} {time_limit:?} {}, {}, {constraints}", labels["qos"], times(job), size(job))
    };
    let expected = [
        "501 ada chem high Some(172800s) 600s 90000s, 2 x cpus:16;gpus:4;mem:65536, partition.gpu model=a100",
        "502_7 bo astro normal Some(1800s) 30s 1810s, 1 x cpus:4;mem:2048, partition.short",
        "504 cy astro normal None 600s 7200s, 3 x cpus:8;mem:4096, partition.long",
        "2 NeverStarted",
    ];
    assert_eq!(described(SINFO, SACCT, all), expected);
    let (trace, reading) = read(SINFO, SACCT).unwrap();
    assert_eq!(trace.workload.jobs[2].shape.apart.as_deref(), Some("hostname"));
    assert!(reading.notes[0].contains("2 job steps") && reading.notes[1].contains("1 job that had not ended"));
    assert_eq!(reading.warnings, [""; 0]);
}

#[test]
fn whichever_fields_were_chosen_the_jobs_are_the_same() {
    let expected = ["600s 90000s 2 x 16000", "30s 1810s 1 x 4000", "600s 7200s 3 x 8000", "2 NeverStarted"];
    let brief = |job: &Job| format!("{} {} x {}", times(job), job.shape.count, job.shape.amount("cpus"));
    for fields in [
        "AllocTRES,Elapsed,Start,Submit,JobID",
        "JobID,Submit,Start,End,AllocTRES",
        "User,State,Submit,Start,Elapsed,NNodes,AllocCPUS",
        "JobID,Submit,Start,End,AllocCPUS,NodeList",
    ] {
        assert_eq!(described(ANY_NODES, &with_fields(fields), brief), expected, "{fields}");
    }
    // As with `sacct -p`, and after a spreadsheet has had it.
    let tabs = SACCT.replace('|', "\t").replace("-01T", "-01 ");
    for text in [SACCT.replace('\n', "|\n"), tabs] {
        assert_eq!(described(ANY_NODES, &text, brief), expected, "{text}");
    }
}

#[test]
fn memory_is_by_cpu_by_node_or_for_the_whole_job() {
    let rows = ["512Mc", "2Gn", "4G", "4096", "0.00390625T", "0?"].map(|mem| format!("00:01|2|8|{mem}|x\n"));
    let sizes = described(ANY_NODES, &format!("Elapsed|NNodes|NCPUS|ReqMem|User\n{}", rows.concat()), size);
    assert_eq!(sizes[..5], ["2 x cpus:4;mem:2048"; 5]);
    assert_eq!(sizes[5], "2 x cpus:4");
}

#[test]
fn a_job_with_all_of_a_nodes_memory_fits_it_though_slurm_has_rounded_that_up() {
    let rows = "JobID|Elapsed|AllocTRES\n1|00:05|cpu=1,mem=1006.84G,node=1\n2|00:05|cpu=1,mem=62.50G,node=1";
    assert_eq!(
        described("NodeName=n RealMemory=1031000", rows, size),
        ["1 x cpus:1;mem:1031000", "1 x cpus:1;mem:64000"]
    );
}

#[test]
fn gpus_and_uneven_parts_are_shared_out() {
    let rows = "JobID|ElapsedRaw|AllocTRES\n1|5|cpu=10,gres/gpu:a=2,gres/gpu:b=2,node=3\n2|5|cpu=128,mem=8G";
    assert_eq!(described(ANY_NODES, rows, size), ["4 x cpus:2.5;gpus:1", "2 x cpus:64;mem:4096"]);
}

#[test]
fn times_follow_slurms_rules() {
    let rows = "JobID|Submit|Eligible|Start|Elapsed|TimelimitRaw|NCPUS
        1|100|160|200|01:30|90|1
        2|100|Unknown|200|2-00:00:01|Partition_Limit|1
        3|3700|3700|200|00:00:05||1
        4|100|100|None|00:00:00|5|1";
    let with_limit = |job: &Job| format!("{} {:?}", times(job), job.time_limit);
    let expected = ["40s 90s Some(5400s)", "100s 172801s None", "0ns 5s None", "1 NeverStarted"];
    assert_eq!(described(ANY_NODES, rows, with_limit), expected);
}

#[test]
fn bars_and_quotes_in_what_users_wrote_shift_nothing() {
    for name in ["a|b|c", "\"open", "|"] {
        for text in [SACCT.replace("fold", name), SACCT.replace("fold", name).replace('\n', "|\n")] {
            let who = |job: &Job| format!("{} {}", job.owner, size(job));
            assert_eq!(described(SINFO, &text, who), described(SINFO, SACCT, who), "{name}");
        }
    }
    let error = read(ANY_NODES, "JobName|User|Comment|Elapsed|NCPUS\na|b|c|d|00:01|1").unwrap_err();
    assert!(format!("{error:#}").starts_with("line 2: one of several fields"), "{error:#}");
}

#[test]
fn several_fields_of_a_row_may_have_bars_or_line_breaks_in_them() {
    let text = "AllocCPUS|Comment|Constraints|Elapsed|JobID|JobName|NNodes|SubmitLine|Suspended|User|WorkDir
        1||ib|00:00:05|1|plain|1|sbatch -C ib|00:00:00|ada|/a
        2||fast|ib|00:00:05|2|x|y|1|sbatch -C 'fast|ib' --wrap 'a || b'|00:00:00|bo|/b
        3|see|this||00:00:05|3|long|1|sbatch --wrap 'a | b
          c
          d'|00:00:00|cy|/c|d
        3|||00:00:05|3.0|step|1|srun a|b|00:00:00||";
    let all = |job: &Job| format!("{} {} {} {}", job.line, job.owner, size(job), job.shape.constraints.len());
    assert_eq!(described(SINFO, text, all), ["2 ada 1 x cpus:1 1", "3 bo 1 x cpus:2 0", "4 cy 1 x cpus:3 0"]);

    let commas = with_fields("JobID,JobName,User,Submit,NodeList,Elapsed,AllocTRES");
    assert_eq!(described(SINFO, &commas.replace('|', ","), all), described(SINFO, &commas, all));
}

#[test]
fn a_row_that_is_cut_off_does_not_swallow_the_next() {
    for rows in ["1|a\n2|b|00:05|1", "2|b|00:05|1\n1|a"] {
        let error = read(ANY_NODES, &format!("JobID|JobName|Elapsed|NCPUS\n{rows}")).unwrap_err();
        assert!(format!("{error:#}").contains("the header has 4 cells, and this row 2"), "{error:#}");
    }
}

#[test]
fn of_exports_that_overlap_the_later_row_counts() {
    let next_month = SACCT.replace("Unknown|02:00:00", "2026-03-02T11:10:00|03:00:00").replace("RUNNING", "COMPLETED");
    let expected = ["600s 90000s", "30s 1810s", "600s 10800s", "3 Repeated", "4 NeverStarted"];
    assert_eq!(described(SINFO, &format!("{SACCT}{next_month}"), times), expected);
}

#[test]
fn what_cannot_be_replayed_is_refused_with_the_way_out() {
    for (text, cause) in [
        (with_fields("JobID,JobName,Partition,Account,AllocCPUS,State"), "no Elapsed field"),
        (with_fields("JobID,Partition,Elapsed"), "no `cpus`, `AllocCPUS` or `AllocTRES`"),
        ("JobID  AllocCPUS\n------ ---------\n1      4".to_owned(), "the option -P"),
        (SACCT.split_once('\n').unwrap().1.to_owned(), "`sacct -P` with its header"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|46082.375|5|1".to_owned(), "a spreadsheet's count of days"),
        ("JobID|ElapsedRaw|NCPUS\n1|90.000|1".to_owned(), "may have decimals or thousands"),
        (SACCT.replace("cpu=4,", "cpu=four,"), "line 5: AllocTRES: \"four\" is not a count"),
        (SACCT.replace("2026-03-01T09:05:30", "Ystday 09:05"), "line 5: Start: it is neither a date"),
    ] {
        let error = format!("{:#}", read(SINFO, &text).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn sinfo_and_slurm_conf_give_the_same_nodes() {
    let expected = [
        "c01,c02 cpus:32;mem:128000 feature.ib:yes;partition.long:yes;partition.short:yes",
        "c03 cpus:32;mem:128000 feature.ib:yes;partition.long:yes",
        "g1,g2 cpus:64;gpus:4;mem:512000 model:a100;partition.gpu:yes",
    ];
    for text in [SINFO, &SINFO.replace('|', "   "), SLURM_CONF] {
        assert_eq!(nodes(text), expected, "{text}");
    }
}

#[test]
fn every_layout_of_sinfo_is_read() {
    for text in [
        "Sun Mar 01 09:00:00 2026
         NODELIST NODES PARTITION   STATE CPUS S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON
         n1           1        p*    idle    8 2:2:2   1000        0      1   (null) none
         n2           1        p* drained    8 2:2:2   1000        0      1   (null) bad disk, see ticket 4",
        "PARTITION NODES CPUS(A/I/O/T) MEMORY NODELIST\np* 2 3/13/0/16 1000 n[1-2]",
        "HOSTNAMES,S:C:T,MEMORY,PARTITION\nn1,1:4:2,1000,p\nn2,1:4:2,1000,p",
        "NODELIST;CPUS;MEMORY;PARTITION\nn[1-2];8.0E+00;1.0E+03;p",
    ] {
        assert_eq!(nodes(text), ["n1,n2 cpus:8;mem:1000 partition.p:yes"], "{text}");
    }
}

#[test]
fn memory_that_sinfo_may_have_cut_short_is_pointed_out() {
    let notes = |heading: &str, mem: u32| {
        read(&format!("NODELIST CPUS MEMORY {heading}\nn 8 {mem} x"), "run_time,cpus,submit\n1,1,0").unwrap().1.notes
    };
    assert!(notes("AVAIL_FE", 103_100)[0].contains("six digits"));
    assert_eq!([notes("AVAIL_FE", 64_000), notes("AVAIL_FEATURES", 103_100)], [[""; 0]; 2]);
}

#[test]
fn slurm_confs_defaults_and_switches_are_followed() {
    let text = "NodeName=a\nNodeName=b Boards=2 SocketsPerBoard=2 CoresPerSocket=4 ThreadsPerCore=2 CoreSpecCount=1\n\
                NodeName=a CPUs=9\nPartitionName=p Nodes=ALL\nSwitchName=s1 Nodes=b\nSwitchName=top Switches=s1";
    assert_eq!(nodes(text), ["a cpus:1 partition.p:yes", "b cpus:30 rack:s1;partition.p:yes"]);
}

#[test]
fn doubtful_nodes_are_refused() {
    for (text, cause) in [
        ("NODELIST CPUS\nn[1-2] 32+", "line 2: CPUS: \"32+\" stands for unlike nodes"),
        ("NODELIST CPUS\nn[1-2] 32\nTotal 64", "line 3: NODELIST: \"Total\" looks like a row of sums"),
        ("NODELIST CPUS MEMORY\nn 32 128.000", "line 2: MEMORY: \"128.000\" may have decimals or thousands"),
        ("NODELIST CPUS\nn n/a", "line 2: CPUS: \"n/a\" is not"),
        ("NodeName=\"n CPUs=4\"", "line 1: the hosts \"n CPUs=4\": a name has white space"),
        ("\n", "the file is empty"),
        ("NodeName=n[1-9999999]", "more than 1000000 nodes"),
        ("NodeName=n[1-1000]m[1-1001]", "more than 1000000 nodes"),
        ("NodeName=n[3-1]", "\"3-1\" is no range"),
        ("\nNodeName=n CPUs=many", "line 2: CPUs: \"many\" is not a count"),
        ("NodeName=n CPUs 4", "is not Key=value"),
        ("NodeName=n1 Arch=x86_64 CoresPerSocket=8\n  CPUAlloc=0 CPUTot=16", "output of `scontrol`"),
    ] {
        let error = format!("{:#}", parse_nodes(text, &mut Reading::default()).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn host_lists_are_expanded() {
    assert_eq!(hostlist::expand("r[1-2]n[09-10,7],x").unwrap().join(" "), "r1n09 r1n10 r1n7 r2n09 r2n10 r2n7 x");
}

#[test]
fn what_is_not_known_of_the_nodes_is_guessed_or_ignored_with_a_warning() {
    let plain = "NODELIST NODES PARTITION STATE\nc[1-3] 3 long idle\nc1 1 short* idle\ng[1-2] 2 gpu mix";
    for (nodes, count, warning) in
        [("", 6, "The nodes are a guess"), (plain, 5, "sizes are a guess"), ("NodeName=n[1-3] CPUs=16", 3, "any mem")]
    {
        let (trace, reading) = read(nodes, SACCT).unwrap();
        assert_eq!((trace.machine.nodes(), trace.workload.jobs.len()), (count, 3), "{nodes}");
        assert!(reading.warnings[0].contains(warning), "{reading:?}");
    }
    assert!(read(plain, "run_time,cpus\n1,1").unwrap_err().to_string().contains("does not give the nodes' CPUs"));
}
