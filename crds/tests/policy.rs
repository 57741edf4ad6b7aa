//! What a spec may say, and how an invalid one is rejected.
#![cfg(test)]

use disruption_guard_crds::{
    amount::Amount,
    cron::Cron,
    duration,
    labels::Labels,
    policy::{Brake, Policy},
    spec::Singletons,
};
use jiff::{SignedDuration, civil::date};

fn parse_spec(yaml: &str) -> (Policy, Vec<String>) {
    let (policy, problems) = Policy::parse(&serde_saphyr::from_str(yaml).unwrap());
    (policy, problems.iter().map(ToString::to_string).collect())
}

#[test]
fn parses_empty_spec_as_complete_policy() {
    let (policy, problems) = parse_spec("{}");
    assert_eq!(problems, [""; 0]);
    let minutes = SignedDuration::from_mins;
    let brake = Brake {
        nodes: Amount::Percent(20),
        within: minutes(5),
        hold: minutes(15),
        max_hold: minutes(60),
        pending_pods: 20,
    };
    assert_eq!(policy.brake, Some(brake));
    let workload_policy = policy.get_workload_policy(&Labels::default());
    assert_eq!((workload_policy.singletons, workload_policy.pod_budget.is_some()), (Singletons::Surge, true));
}

#[test]
fn uses_schema_defaults_for_invalid_fields() {
    let (policy, problems) =
        parse_spec("{leadTime: x, brake: {nodes: x, within: x, hold: x, maxHold: x, pendingPods: 0}}");
    assert_eq!(problems.len(), 6);
    assert_eq!(policy, parse_spec("{}").0);
}

#[test]
fn reports_field_and_fix_of_each_problem() {
    let build_window = |fields: &str| format!("{{timeZone: UTC, blackouts: [{{{fields}}}]}}");
    for (spec, field, fix) in [
        ("{timeZone: Asia/Soul}".into(), "spec.timeZone", "IANA name"),
        ("{blackouts: [{days: [Sat]}]}".into(), "spec.timeZone", "needs a time zone"),
        ("{podBudget: {maxUnavailable: 0}}".into(), "spec.podBudget.maxUnavailable", "use 1 or more"),
        ("{podBudget: {maxUnavailable: 1, minAvailable: 1}}".into(), "spec.podBudget", "not both"),
        ("{brake: {nodes: '00%'}}".into(), "spec.brake.nodes", "use 1 or more"),
        ("{brake: {nodes: 120%}}".into(), "spec.brake.nodes", "at most 100%"),
        ("{brake: {within: 0s}}".into(), "spec.brake.within", "from 1s"),
        ("{headroom: [{name: a}]}".into(), "spec.headroom[0]", "size or holdPeak"),
        ("{selector: {matchExpressions: [{key: a, operator: Is}]}}".into(), "spec.selector", "In or NotIn"),
        (build_window("start: '2027-02-02', end: '2027-02-01'"), "spec.blackouts[0].end", "swap them"),
        (build_window("start: '02/01/2027', end: '2027-02-01'"), "spec.blackouts[0].start", "like 2027-11-25"),
        (
            build_window("from: '9:00', to: '10:00', schedule: '@daily', duration: 1h"),
            "spec.blackouts[0]",
            "exactly one form",
        ),
        (build_window("from: '25:00', to: '10:00'"), "spec.blackouts[0].from", "like 9:00"),
        (build_window("days: [Mon-Fri]"), "spec.blackouts[0].days", "list each"),
        (build_window("schedule: '0 0 31 2 *', duration: 1h"), "spec.blackouts[0].schedule", "never comes"),
        (build_window("days: [Sat], reasons: []"), "spec.blackouts[0].reasons", "omit it"),
    ] {
        let (_, problems) = parse_spec(&spec);
        let [problem] = &problems[..] else { panic!("{spec}: {problems:?}") };
        assert!(problem.starts_with(&format!("{field}: ")) && problem.contains(fix), "{spec}: {problem}");
    }
}

#[test]
fn keeps_valid_windows_beside_invalid_one() {
    let (policy, _) =
        parse_spec("{timeZone: UTC, blackouts: [{name: bad, days: [Caturday]}, {name: good, days: [Sat]}]}");
    assert_eq!(policy.blackouts.iter().map(|window| window.name.as_str()).collect::<Vec<_>>(), ["good"]);
}

#[test]
fn accepts_common_spellings_of_days_and_times() {
    let typed = parse_spec("{timeZone: UTC, blackouts: [{days: [mon, Tuesday, THURS], from: '9:00', to: '24:00'}]}");
    let clean = parse_spec("{timeZone: UTC, blackouts: [{days: [Mon, Tue, Thu], from: '09:00', to: '00:00'}]}");
    assert_eq!(typed.0.blackouts.len(), 1);
    assert_eq!(typed, clean);
    for (text, minutes) in [("90m", 90), ("1h30m", 90), ("1H 30M", 90), ("2d", 2880), ("0", 0)] {
        assert_eq!(duration::parse(text), Ok(SignedDuration::from_mins(minutes)), "{text}");
    }
    assert!(["", "5", "-1h", "1y", "99999d"].iter().all(|text| duration::parse(text).is_err()));
}

#[test]
fn applies_first_matching_override() {
    let (policy, _) = parse_spec(
        "overrides: [{selector: {matchLabels: {app: redis}}, singletons: Pin}, {selector: {}, singletons: Allow}]",
    );
    let get_singletons = |app| policy.get_workload_policy(&[("app", app)].into_iter().collect()).singletons;
    assert_eq!((get_singletons("redis"), get_singletons("web")), (Singletons::Pin, Singletons::Allow));
}

#[test]
fn accepts_seven_as_sunday_only_in_guard() {
    assert!(Cron::from_budget("0 0 * * 7").is_err());
    assert!(Cron::from_budget("0 0 * * sat-sun").is_err());
    assert!(Cron::from_guard("0 0 * * 6-7").unwrap().fires_on(date(2027, 1, 3)));
}

#[test]
fn omits_windows_past_max_daily_spans() {
    let build_cron = |schedule, duration| format!("{{schedule: '{schedule}', duration: {duration}}}");
    let (every_ten_minutes, daily) = (build_cron("*/10 * * * *", "1m"), "{days: [Sat]}".to_owned());
    for (first, daily_count, expected_problems) in [
        (&every_ten_minutes, 6, &[][..]),
        (&every_ten_minutes, 7, &["spec.blackouts[7]: this brings the guard's windows to 151 separate spans"]),
        (&build_cron("*/2 * * * *", "1m"), 1, &["spec.blackouts[0]: this brings the guard's windows to 720 separate"]),
        // Occurrences that touch are one span.
        (&build_cron("*/2 * * * *", "2m"), 63, &[]),
    ] {
        let windows = [vec![first.clone()], vec![daily.clone(); daily_count]].concat();
        let (policy, problems) = parse_spec(&format!("{{timeZone: UTC, blackouts: [{}]}}", windows.join(", ")));
        assert_eq!(problems.len(), expected_problems.len(), "{first}: {problems:?}");
        assert!(
            problems.iter().zip(expected_problems).all(|(problem, start)| problem.starts_with(start)),
            "{problems:?}"
        );
        assert_eq!(policy.blackouts.len(), windows.len() - problems.len());
    }
}

#[test]
fn counts_daily_spans_of_all_window_fields_together() {
    let window = "{schedule: '*/20 * * * *', duration: 1m}";
    let fields =
        format!("blackouts: [{window}], maintenanceWindows: [{window}], headroom: [{{size: 1, during: {window}}}]");
    let (policy, problems) = parse_spec(&format!("{{timeZone: UTC, {fields}}}"));
    assert!(matches!(&problems[..], [problem] if problem.starts_with("spec.headroom[0].during")), "{problems:?}");
    assert_eq!(policy.headroom, []);
}

#[test]
fn parses_only_positive_go_durations() {
    for (text, milliseconds) in [("1h30m", 5_400_000), ("1.5s", 1500), ("+.5m", 30_000), ("250ms", 250)] {
        assert_eq!(duration::parse_go(text), Some(SignedDuration::from_millis(milliseconds)), "{text}");
    }
    for text in ["", "2d", "1H", "1h 30m", "30", "0s", "-1h", "h", "1.2.3s", "2562048h"] {
        assert_eq!(duration::parse_go(text), None, "{text}");
    }
}
