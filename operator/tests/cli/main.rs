//! The commands that read files, run as a user runs them.

#![cfg(test)]

mod calendar;
mod dumps;
mod finding_cases;
mod findings;
mod guard_findings;
mod input;
mod karpenter;
mod objects;
mod snapshots;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

/// A Monday.
const NOW: &str = "2027-03-08T03:00:00Z";

#[derive(Debug)]
struct Output {
    code: i32,
    stdout: String,
    stderr: String,
}

fn run_with(line: &str, input: &[u8], env: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_disruption-guard"));
    command.args(line.split_whitespace()).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli"));
    command.env_clear().env("TZ", "UTC").env("COLUMNS", "100").envs(env.iter().copied());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses its arguments never reads.
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn run(line: &str, input: impl AsRef<[u8]>) -> Output {
    run_with(line, input.as_ref(), &[])
}

/// Runs a command on `objects`, as of [`NOW`].
fn run_on(line: &str, objects: &[Value]) -> Output {
    run(&format!("{line} --at {NOW} -f -"), objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"))
}

impl Output {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }

    fn rows(&self) -> Vec<Value> {
        serde_json::from_value(self.json()).unwrap()
    }
}
