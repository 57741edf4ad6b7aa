//! Input formats that `-f` accepts, and input that it rejects.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Output, objects::*, run, run_on, run_with};

const WEB: &str = include_str!("shop/web.yaml");

/// Returns `code:line` for each finding of `check` on `input`.
fn list_findings(input: impl AsRef<[u8]>) -> Vec<String> {
    let rows = run("check -o json -f -", input).rows();
    rows.iter().map(|row| format!("{}:{}", row["code"].as_str().unwrap(), row["line"])).collect()
}

/// Asserts that `check` rejects `input`, and returns its standard error.
fn expect_rejection(input: &str) -> String {
    let output = run("check -f -", input);
    assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{output:?}");
    output.stderr
}

#[test]
fn accepts_other_encodings_and_line_endings() {
    let utf16: Vec<u8> = format!("\u{feff}{WEB}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        WEB.into(),
        WEB.replace('\n', "\r\n").into(),
        format!("\u{feff}{WEB}").into(),
        WEB.trim_end().into(),
        WEB.replace("replicas: 3", "replicas: 3.0").into(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(list_findings(variant), ["pdb-blocks:21", "no-spread:1"]);
    }
}

#[test]
fn ignores_non_manifests_and_duplicate_keys_in_helm_output() {
    let rendered = WEB.replace("  replicas: 3\n", "  replicas: 3\n  strategy:\n  replicas: 3\n");
    let others = "---\n# Source: empty.yaml\n---\nkind: Unheard\nitems: 3\n---\n- op: remove\n---\nplain text\n---\n";
    assert_eq!(list_findings(format!("{others}{rendered}")), ["pdb-blocks:33", "no-spread:11"]);
}

#[test]
fn reports_item_lines_in_yaml_and_json_lists() {
    let items = [Value::from(build_deployment("web", 3)), build_pdb("web", "web", json!({"maxUnavailable": 0}))];
    let [first, second] = &items;
    assert_eq!(list_findings(format!("apiVersion: v1\nitems:\n- {first}\n- {second}\nkind: List\n")), ["pdb-blocks:4"]);
    assert_eq!(list_findings(format!("{{\"kind\": \"List\", \"items\": [\n{first},\n\n{second}]}}")), ["pdb-blocks:4"]);
    assert_eq!(list_findings(format!("{first}\n{second}\n")), ["pdb-blocks:2"]);
}

#[test]
fn reads_kubectl_list_when_items_share_anchors() {
    let items = WEB
        .split("---\n# Keeps most of the replicas up.\n")
        .map(|document| format!("- {}\n", document.trim_end().replace('\n', "\n  ")));
    let list = format!("apiVersion: v1\nitems:\n{}kind: List\n", items.collect::<String>());
    let aliased = list.replacen("namespace: shop", "namespace: &namespace shop", 1).replace(": shop", ": *namespace");
    for variant in [&list, &aliased, &list.replace('\n', "\r\n")] {
        assert_eq!(list_findings(variant), ["pdb-blocks:21", "no-spread:3"]);
    }
    assert!(expect_rejection(&list.replace("    minAvailable", "\tminAvailable")).contains("<stdin>:27: "));
    expect_rejection(&list.replace("kind: List", "kind: [List"));
}

#[test]
fn applies_namespace_flag_when_object_has_no_namespace() {
    let rows = run("check -o json -n team -f -", WEB.replace("  namespace: shop\n", "")).rows();
    assert_eq!((&rows[0]["namespace"], &rows[0]["code"]), (&json!("team"), &json!("pdb-blocks")));
}

#[test]
fn skips_charts_and_hidden_files_in_directory() {
    let directory = tempfile::tempdir().unwrap();
    for (path, text) in [("a/web.YML", WEB), ("a/notes.md", "{"), (".git/x.yaml", "{"), ("c/Chart.yaml", "{")] {
        let path = directory.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let output = run(&format!("check -o json -f {}", directory.path().display()), "");
    assert!(output.rows()[0]["file"].as_str().unwrap().ends_with("a/web.YML"));
    assert!(output.stderr.contains("skipped the Helm chart"), "{output:?}");
}

#[test]
fn reports_line_and_field_when_input_is_invalid() {
    assert!(expect_rejection(&WEB.replace("  minAvailable", "\tminAvailable")).contains("<stdin>:27: "));
    assert!(expect_rejection("a: 1\n{{- if .Values.x }}\nb: 2\n").contains("render it first"));
    let field = expect_rejection(&WEB.replace("cpu: 500m", "cpu: half"));
    assert!(field.contains("<stdin>:1: ") && field.contains("containers[0].resources.requests.cpu"), "{field}");
    assert!(expect_rejection(&build_pool(json!([{"nodes": 1}])).to_string()).contains("put it in quotes"));
    assert!(expect_rejection("kind: DisruptionGuard\nspec: {}\nspec: {}\n").contains("<stdin>:3: "));
    assert!(expect_rejection(&WEB.replace("kind: Deployment", "kind: deployment")).contains("kind: Deployment"));
    assert!(
        expect_rejection("apiVersion: v1\nkind: DisruptionGuard\n")
            .contains("apiVersion: disruptionguard.dev/v1alpha1")
    );
    assert!(expect_rejection(&WEB.replace("  name: web\n", "")).contains("no metadata.name"));
    assert!(run("check -f absent.yaml", "").stderr.contains("absent.yaml: No such file"));
}

#[test]
fn reports_limit_when_input_exceeds_it() {
    let levels = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    let nested_aliases = format!("a0: &a0 [x]\n{}", levels.collect::<String>());
    assert!(expect_rejection(&nested_aliases).contains(&format!("limit of {} values", nested_aliases.len() * 4)));
    assert!(
        expect_rejection(&format!("{nested_aliases}padding: {}\n", "x".repeat(50_000)))
            .contains("limit of 100000 values")
    );
    expect_rejection(&format!("a: {}", "[".repeat(100_000)));
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(129 << 20).unwrap();
    let output = run(&format!("check -f {}", huge.path().display()), "");
    assert!(output.code == 2 && output.stderr.contains("128 MiB"), "{output:?}");
}

/// Runs `check -o json` on `input` with the address space limited to `mebibytes`.
fn check_with_memory_limit(input: &str, mebibytes: u32) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let script = format!(r#"ulimit -v {} && exec "$0" check -o json -f "$1""#, mebibytes << 10);
    let mut command = Command::new("sh");
    // glibc reserves 64 MiB for each thread's arena, which would make the result depend on the number of cores.
    command.env("MALLOC_ARENA_MAX", "1").args(["-c", &script, env!("CARGO_BIN_EXE_disruption-guard")]);
    let output = command.arg(file.path()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let code = output.status.code().unwrap_or_else(|| panic!("check ended with {}: {stderr}", output.status));
    Output { code, stdout: String::from_utf8(output.stdout).unwrap(), stderr }
}

/// Returns `items` as a JSON list, a JSON stream, a kubectl YAML list, an indented YAML list and YAML documents.
fn format_layouts(items: &[String]) -> [String; 5] {
    [
        format!(r#"{{"kind": "List", "items": [{}]}}"#, items.join(",\n")),
        items.join("\n"),
        format!("kind: List\nitems:\n- {}\n", items.join("\n- ")),
        format!("kind: List\nitems:\n  - {}\n", items.join("\n  - ")),
        items.join("\n---\n"),
    ]
}

/// Returns a JSON array of `mapping_count` mappings, each of which takes 8 bytes as text and over 600 when parsed.
fn format_dense_array(mapping_count: usize) -> String {
    format!("[{}]", vec![r#"{"a":0}"#; mapping_count].join(","))
}

/// Returns `items` followed by a workload and a PDB that blocks it.
fn append_blocked_workload(mut items: Vec<String>) -> Vec<String> {
    items.extend(
        [build_deployment("web", 3).into(), build_pdb("web", "web", json!({"maxUnavailable": 0}))]
            .map(|item| item.to_string()),
    );
    items
}

#[track_caller]
fn assert_pdb_blocks(output: &Output) {
    assert_eq!(output.code, 1, "{output:?}");
    assert_eq!(output.rows()[0]["code"], "pdb-blocks");
}

#[test]
fn reads_40_mb_json_list_within_2_gb() {
    let item = format!(r#"{{"kind":"Unknown","data":{}}}"#, format_dense_array(100));
    let [list, ..] = format_layouts(&append_blocked_workload(vec![item; 50_000]));
    assert!(list.len() > 40_000_000);
    assert_pdb_blocks(&check_with_memory_limit(&list, 2048));
}

#[test]
fn bounds_memory_in_every_layout_when_items_are_tiny() {
    let item = r#"{"a":{"a":{"a":{"a":{"a":{"a":{"a":{"a":0}}}}}}}}"#.to_owned();
    for layout in format_layouts(&append_blocked_workload(vec![item; 60_000])) {
        assert_pdb_blocks(&check_with_memory_limit(&layout, 256));
    }
}

#[test]
fn bounds_memory_when_list_has_millions_of_items() {
    let [list, ..] = format_layouts(&append_blocked_workload(vec!["{}".into(); 3_000_000]));
    assert_pdb_blocks(&check_with_memory_limit(&list, 256));
}

#[test]
fn rejects_object_over_size_limit_in_every_layout() {
    let long_string = format!(r#""{}""#, "x".repeat(4 << 20));
    for layout in format_layouts(&["{}".into(), format!(r#"{{"data":{long_string}}}"#)]) {
        let message = expect_rejection(&layout);
        assert!(message.contains("<stdin>:") && message.contains("limit of 4 MiB"), "{message}");
    }
    let output = check_with_memory_limit(&format!(r#"{{"data":{}}}"#, format_dense_array(5_000_000)), 2048);
    assert!(output.code == 2 && output.stderr.contains("400000 mappings"), "{output:?}");
}

#[test]
fn accepts_object_of_api_server_request_size_in_every_layout() {
    let item = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"text": "x".repeat(3 << 20)}});
    for layout in format_layouts(&append_blocked_workload(vec![item.to_string()])) {
        assert_pdb_blocks(&run("check -o json -f -", layout));
    }
}

#[test]
fn rejects_input_over_object_count_limit() {
    let pod = r#"{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}"#;
    let message = expect_rejection(&[pod, "\n"].concat().repeat(500_001));
    assert!(message.contains("<stdin>:500001: ") && message.contains("limit of 500000 objects"), "{message}");
}

#[test]
fn reports_first_error_in_every_layout_when_several_items_are_invalid() {
    let format_item = |index| {
        let replicas = if index < 150 { json!(3) } else { json!("three") };
        merge_patch(build_deployment(&format!("web-{index}"), 3), json!({"spec": {"replicas": replicas}})).to_string()
    };
    for layout in format_layouts(&(0..300).map(format_item).collect::<Vec<_>>()) {
        let message = expect_rejection(&layout);
        assert!(message.contains("cannot read Deployment shop/web-150: "), "{message}");
    }
}

#[test]
fn applies_priority_class_in_every_layout_when_it_follows_workload() {
    let workload = merge_patch(
        build_deployment("web", 2),
        json!({"spec": {"template": {"spec": {"priorityClassName": "batch"}}}}),
    );
    let class = json!({"kind": "PriorityClass", "metadata": {"name": "batch"}, "value": -20});
    let items = [workload, build_guard(json!({"headroom": [{"size": 2}]})), class].map(|item| item.to_string());
    for layout in format_layouts(&items) {
        let findings = list_findings(layout);
        assert!(findings.iter().any(|finding| finding.starts_with("headroom-ineffective:")), "{findings:?}");
    }
}

#[test]
fn escapes_control_characters_from_input() {
    let objects = [build_deployment("web\u{1b}[2J\u{9b}\u{202e}", 3).into()];
    for line in ["check", "check -o json"] {
        let output = run_on(line, &objects);
        assert!(output.code == 1 && !output.stdout.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{output:?}");
    }
}

#[test]
fn disables_colour_when_no_color_is_set() {
    let has_colour = |env| run_with("check -f shop", b"", env).stdout.contains('\u{1b}');
    assert!(has_colour(&[("CLICOLOR_FORCE", "1")]));
    assert!(!has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn reports_missing_cluster_when_kubeconfig_is_absent() {
    for line in ["check", "calendar", "status", "what-if --lose 1", "freeze --all --for 1h", "release --all"] {
        let output = run(&format!("{line} --kubeconfig absent"), "");
        assert!(output.code == 2 && output.stderr.contains("found no cluster"), "{output:?}");
    }
}
