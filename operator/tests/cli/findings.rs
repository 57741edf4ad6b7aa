//! `check` against the table of cases.

use std::collections::BTreeSet;

use disruption_guard_engine::analysis::findings::Code;
use serde_json::{Value, json};

use crate::{finding_cases::list_cases, objects::*, run_on};

#[test]
fn reports_exactly_the_expected_findings() {
    let mut failures = Vec::new();
    for (objects, expected) in list_cases() {
        let output = run_on("check -o json", &objects);
        let rows = output.rows();
        let matches = |(row, (code, words)): (&Value, &(&str, &str))| {
            let text = format!("{} {}", row["message"].as_str().unwrap(), row["fix"].as_str().unwrap());
            row["code"] == *code && words.split('|').all(|words| text.contains(words))
        };
        if rows.len() != expected.len() || !rows.iter().zip(expected).all(matches) {
            failures.push(format!("expected {expected:?}\nfound {}\nin {}", json!(rows), json!(objects)));
        }
        assert_eq!(output.code, i32::from(rows.iter().any(|row| row["severity"] == "error")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn passes_singleton_when_its_service_is_only_for_metrics() {
    let controller =
        Value::from(build_deployment("controller", 1).container(json!({"readinessProbe": null, "lifecycle": null})));
    let behind = |port: &str| {
        let service = merge_patch(build_service("controller"), json!({"spec": {"ports": [{"name": port}]}}));
        let output = run_on("check -o json", &[controller.clone(), service]);
        (output.code, output.rows().len())
    };
    assert_eq!([behind("http-metrics"), behind("https")], [(0, 1), (1, 3)]);
}

#[test]
fn has_case_and_documentation_for_every_code() {
    let tested: BTreeSet<_> = list_cases().iter().flat_map(|(_, expected)| *expected).map(|(code, _)| *code).collect();
    let docs = std::fs::read_to_string(disruption_guard_e2e::resolve_checkout_path("docs/findings.md")).unwrap();
    for code in Code::ALL {
        // Files cannot cause these, so `guard_findings` tests them.
        let needs_operator = [Code::HpaFlapping, Code::WatchFailing, Code::ObjectUnreadable].contains(&code);
        assert!(tested.contains(code.name()) || needs_operator, "{code:?} has no case");
        let row = format!("| `{}` | {}", code.name(), json!(code.severity()).as_str().unwrap());
        assert!(docs.contains(&row), "docs/findings.md lacks {row}");
    }
}
