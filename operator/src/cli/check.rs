//! `check`: every finding, with its location and its fix. Only an error fails it.

use std::collections::HashSet;

use disruption_guard_crds::status::Severity;
use disruption_guard_engine::{
    analysis::{
        findings::{self, Code, Finding},
        text::format_count,
    },
    cache::Kind,
    storage::{Key, names},
};
use serde::Serialize;

use super::{
    CommandOutput, Failure, Format,
    extras::VERDICT_EXTRAS,
    files::Origin,
    output::{BOLD, DIM, ERROR, PLAIN, SUCCESS, TerminalOutput, WARNING},
    source::{Input, InputSpec, Source},
};

pub const EXAMPLES: &str = "\
Examples:
  disruption-guard check                                  the current cluster
  disruption-guard check -n shop                          one namespace of it
  disruption-guard check -f deploy/ -f nodepool.yaml      files and directories
  helm template shop ./chart | disruption-guard check -n shop -f -

Exits 0 with no error, 1 with an error, and 2 if the input cannot be read.
To silence a finding, annotate its object: disruptionguard.dev/ignore: no-spread,no-prestop";

#[derive(Debug, clap::Args)]
pub struct Check {
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Row<'a> {
    code: &'static str,
    severity: Severity,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    message: &'a str,
    fix: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
}

impl Check {
    pub(super) async fn run(&self) -> Result<CommandOutput, Failure> {
        let input = self
            .source
            .read_input(InputSpec {
                kinds: &Kind::ALL,
                extras: &VERDICT_EXTRAS,
                is_namespace_scoped: true,
                ..InputSpec::default()
            })
            .await?;
        let mut found = findings::list_cluster_findings(&input.engine.get_context(self.source.get_time()));
        found.retain(|finding| {
            finding.code != Code::PdbMatchesNothing || !input.provenance.opaque.contains(&finding.key.namespace)
        });
        found.extend(list_historical_findings(&input, &found));
        findings::sort_findings(&mut found);

        let rows = found.iter().map(|finding| {
            let origin = find_origin(&input, finding);
            Row {
                code: finding.code.name(),
                severity: finding.severity,
                kind: &finding.kind,
                namespace: &finding.key.namespace,
                name: &finding.key.name,
                message: &finding.message,
                fix: &finding.fix,
                file: origin.map(|origin| &*origin.file),
                line: origin.map(|origin| origin.line),
            }
        });
        let output = match self.source.output {
            Format::Json => TerminalOutput::from_json(&rows.collect::<Vec<_>>(), false),
            Format::Table => render(&input, &found),
        };
        let code = u8::from(found.iter().any(|finding| finding.severity == Severity::Error));
        Ok(CommandOutput { output, code, notes: input.into_notes() })
    }
}

fn find_origin<'a>(input: &'a Input, finding: &Finding) -> Option<&'a Origin> {
    let origins = &input.provenance.origins;
    origins.get(&(finding.kind.clone(), finding.key.clone())).or_else(|| {
        let autoscaler =
            input.engine.cache().namespaces.get(&finding.key.namespace)?.autoscalers.get(&finding.key.name)?;
        origins
            .get(&("ScaledObject".into(), Key::new(finding.key.namespace.clone(), autoscaler.scaled_object.clone()?)))
    })
}

/// Flapping and failed launches take a history, which only the operator has. They are read from guards' status.
fn list_historical_findings(input: &Input, found: &[Finding]) -> Vec<Finding> {
    let historical = [Code::HpaFlapping, Code::PoolSlowLaunches];
    let known = found.iter().filter(|finding| historical.contains(&finding.code));
    let mut known: HashSet<_> = known.map(|finding| (finding.code, finding.key.clone())).collect();
    let reported = input
        .engine
        .cache()
        .list_guards()
        .flat_map(|guard| guard.status.findings.iter().map(move |finding| (guard, finding)));
    let from_status = reported.filter_map(|(guard, reported)| {
        let code = historical.into_iter().find(|code| code.name() == reported.code)?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == reported.kind)?;
        let key = Key::new(if kind.is_namespaced() { &guard.key.namespace } else { "" }, &reported.name);
        let (message, fix) = (reported.message.clone(), reported.fix.clone());
        known.insert((code, key.clone())).then_some(Finding {
            code,
            severity: reported.severity,
            kind: kind.name().into(),
            key,
            message,
            fix,
        })
    });
    from_status.collect()
}

fn render(input: &Input, found: &[Finding]) -> TerminalOutput {
    let mut output = TerminalOutput::default();
    for finding in found {
        let (style, label) = if finding.severity == Severity::Error { (ERROR, "error") } else { (WARNING, "warning") };
        if let Some(origin) = find_origin(input, finding) {
            output.write(PLAIN, format_args!("{origin}: "));
        }
        output.write(style, format_args!("{label}[{}]", finding.code.name()));
        output.write_line(BOLD, format_args!(" {} {}", finding.kind, finding.key));
        output.write_line(PLAIN, format_args!("  {}", finding.message));
        output.write(SUCCESS, "  fix: ").write_line(PLAIN, &finding.fix).end_line();
    }
    let cache = input.engine.cache();
    let error_count = found.iter().filter(|finding| finding.severity == Severity::Error).count();
    let workloads: usize = cache.namespaces.values().map(|namespace| namespace.workloads.len()).sum();
    output.write_line(
        BOLD,
        format_args!(
            "{} and {} in {}, {} and {}.",
            format_count(error_count, "error"),
            format_count(found.len() - error_count, "warning"),
            format_count(workloads, "workload"),
            format_count(cache.pools.len(), "pool"),
            format_count(cache.list_guards().count(), "guard")
        ),
    );
    if let Some(finding) = found.iter().rfind(|finding| !finding.code.is_policy_defeated()) {
        output.write_line(
            DIM,
            format_args!("To accept one, annotate its object, like {}: {}", names::IGNORE, finding.code.name()),
        );
    }
    output
}
