//! What people see. After a deliberate change, run with `INSTA_UPDATE=always` and read the difference.

use insta::assert_snapshot;

use crate::{NOW, run};

fn capture_output(line: &str) -> String {
    let output = run(line, "");
    format!("{}{}exit {}", output.stdout, output.stderr, output.code)
}

#[test]
fn renders_location_and_fix_of_each_finding() {
    assert_snapshot!("check", capture_output(&format!("check -f shop --at {NOW}")));
    assert_snapshot!("check_json", capture_output(&format!("check -f shop --at {NOW} -o json")));
}

#[test]
fn renders_calendar_without_colour() {
    assert_snapshot!("calendar", capture_output("calendar -f shop --from 2027-03-08 --nodes 30"));
    assert_snapshot!(
        "calendar_clock_change",
        capture_output("calendar -f shop/pools.yaml --from 2027-03-13T12:00 --days 2 --time-zone America/New_York")
    );
    assert_snapshot!("calendar_json", capture_output("calendar -f shop --from 2027-03-08 --days 1 -o json"));
}

#[test]
fn prints_examples_and_completions_for_every_command() {
    let completions = capture_output("completions bash");
    for command in ["check", "calendar", "status", "what-if", "freeze", "release"] {
        let help = capture_output(&format!("{command} --help"));
        assert!(help.contains("Examples:") && help.contains("--context") && completions.contains(command), "{help}");
    }
}

#[test]
fn rejects_manual_action_without_target_or_duration() {
    for line in [
        "freeze --for 1h",
        "freeze --all",
        "freeze a --all --for 1h",
        "freeze --all --for 90d",
        "release",
        "release --all --windows",
    ] {
        let output = run(&format!("{line} --kubeconfig absent"), "");
        assert!(output.code == 2 && output.stderr.contains("--help"), "{line}: {output:?}");
    }
}
