use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<Config, String> {
    Config::parse("etc/a.toml".as_ref(), text).map_err(|error| error.to_string())
}

#[test]
fn the_example_loads_with_its_policies() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/apportion.example.toml");
    let config = Config::load(&example).unwrap();
    let names = config.policies(None).unwrap().plugins.map(|plugin| plugin.info().name.clone());
    assert_eq!(names, ["drf", "spread", "limits"]);
    let web = config.cluster(String::new(), Time::default()).unwrap().view().role(&"eng/web".parse().unwrap());
    assert_eq!((web.weight, web.quota.guarantee.to_string().as_str()), (2.0, "cpus:8;mem:16384"));
}

#[test]
fn every_key_reaches_the_core_despite_a_bom_and_crlf() {
    let text = "\u{feff}[offers]\ntimeout = '1s'\nminimum = ['gpus:1']\nmax_decline_pause = '0s'\n\
                [agents]\ntimeout = '3m'\n[frameworks]\nunclaimed_task_timeout = '4h'\n\
                [placeholders]\ntimeout = '7s'\n[jobs]\ncompleting_time = '0s'\n\
                [history]\noffers = 4\ntasks = 5\njobs = 6\n";
    let core = parse(&text.replace('\n', "\r\n")).unwrap().core(String::new());
    assert_eq!(core.offer_timeout, Some(Duration::from_secs(1)));
    assert_eq!(core.minimum_offer, ["gpus:1".parse().unwrap()]);
    assert_eq!(core.max_decline_pause, Duration::ZERO);
    assert_eq!(core.agent_timeout, Duration::from_mins(3));
    assert_eq!(core.unclaimed_task_timeout, Duration::from_hours(4));
    assert_eq!((core.placeholder_timeout, core.job_completing_time), (Duration::from_secs(7), Duration::ZERO));
    assert_eq!((core.ended_offers_kept, core.ended_tasks_kept, core.ended_jobs_kept), (4, 5, 6));
}

#[test]
fn a_rate_alone_does_not_allow_preemption() {
    let rate = |keys| parse(&format!("[preemption]\n{keys}")).unwrap().core(String::new()).preemptions_per_minute;
    assert_eq!(["", "per_minute = 9", "allow = true", "allow = true\nper_minute = 9"].map(rate), [0, 0, 600, 9]);
}

#[test]
fn a_policy_file_is_relative_to_the_config_and_a_name_is_not() {
    let text = "allocator.policy = 'fifo'\nplacer.policy = 'my.wasm'\nreclaimer.policy = '/opt/mine'";
    let config = parse(text).unwrap();
    assert_eq!(PolicyKind::ALL.map(|kind| config.choice(kind).source), ["fifo", "etc/my.wasm", "/opt/mine"]);
}

#[test]
fn settings_alone_go_to_the_default_policy() {
    let choice = parse("[placer.settings]\nlevel = 2").unwrap().choice(PolicyKind::Placer);
    assert_eq!((choice.source.as_str(), &choice.settings["level"]), ("pack", &2.into()));
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    for (text, line, cause) in [
        ("\n[offer]", 2, "unknown field `offer`"),
        ("[offers]\r\n\r\ntimout = '1s'", 3, "unknown field `timout`"),
        ("[sandbox]\nspeed = 1", 2, "unknown field `speed`"),
        ("placer = 'pack'", 1, "expected a table with `policy`"),
        ("[offers]\ntimeout = '0s'", 2, "at least 1ms"),
        ("[agents]\ntimeout = '10us'", 2, "at least 1ms"),
        ("[agents]\ntimeout = 30", 2, r#"expected a duration such as "30s""#),
        ("[jobs]\ncompleting_time = '101y'", 2, "the most allowed is 100 years"),
        ("[sandbox]\ncall_timeout = 30", 2, r#"expected a duration such as "30s""#),
        ("[roles.a]\nlimit = {cpus = 4}", 2, r#"expected a string such as "cpus:4;mem:8192""#),
        ("\n[roles.eng.web]\nweight = 2", 2, r#"[roles."eng/web"]"#),
        ("\n[roles.eng/web] # é\nweight = 2", 2, r#"[roles."eng/web"]"#),
        ("[offers]\nminimum = ['cpus:-1']", 2, "negative"),
        ("[roles.a]\nlimit = ''", 2, "names no resource"),
        ("[roles.a]\nguarantee = ' ; '", 2, "names no resource"),
        ("[offers]\nminimum = ['']", 2, "names no resource"),
        ("[preemption]\nper_minute = 0", 2, "nonzero"),
        ("[history]\njobs = 0", 2, "nonzero"),
        ("\n\n[roles.'a//b']", 3, "doubled slash"),
        ("[roles.a]\nweight = nan", 2, "a weight must be"),
        ("[roles.'a/b']\nguarantee = 'cpus:2'\n[roles.a]\nlimit = 'cpus:1'", 1, "a would be limited to cpus:1"),
        ("[offers]\n[offers]", 2, "duplicate"),
        ("\"\\u001b[2J\" = 1", 1, "`\\u{1b}[2J`"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.starts_with(&format!("etc/a.toml:{line}: ")) && error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn a_limit_written_as_a_table_is_not_taken_for_a_sub_role() {
    let error = parse("[roles.eng.limit]\ncpus = 4").unwrap_err();
    assert!(error.ends_with(r#"expected a string such as "cpus:4;mem:8192""#), "{error}");
}

#[test]
fn a_sandbox_limit_that_is_out_of_range_names_its_own_line() {
    let error = parse("[sandbox]\nfile_mib = 1\nmemory_mib = 0").unwrap().runtime().err().unwrap().to_string();
    assert!(error.starts_with("etc/a.toml:3: sandbox.memory_mib"), "{error}");
}
