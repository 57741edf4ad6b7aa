//! `what-if`: which services a loss of nodes would take down, and whether the rest has room.

use std::collections::BTreeSet;

use disruption_guard_crds::amount::Amount;
use disruption_guard_engine::{
    analysis::{
        forecast::{AffectedWorkload, Forecast, LossEvent, compute_forecast},
        text::{format_count, join_truncated},
    },
    cache::{ClusterCache, Kind, Node, Resources},
    effect::Health,
};
use serde_json::{Value, json};

use super::{
    CommandOutput, Failure, Format,
    extras::{MUTATING_WEBHOOKS, NAMESPACE, VALIDATING_WEBHOOKS, VOLUME},
    output::{BOLD, DIM, ERROR, PLAIN, SUCCESS, TerminalOutput, WARNING},
    source::{InputSpec, Source},
};

pub const EXAMPLES: &str = "\
Examples:
  disruption-guard what-if --node ip-10-0-3-7 --node ip-10-0-4-2
  disruption-guard what-if --zone eu-west-1a
  disruption-guard what-if --lose 30% -n shop

The nodes die with no drain, so no PDB or guard can help. Nothing is changed.";

const KINDS: [Kind; 6] = [Kind::ConfigMap, Kind::Service, Kind::Deployment, Kind::StatefulSet, Kind::Pod, Kind::Node];
const MAX_ROWS: usize = 30;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("loss").required(true).multiple(true))]
pub struct WhatIf {
    #[command(flatten)]
    source: Source,
    /// Lose this node; may be repeated
    #[arg(long, group = "loss", value_delimiter = ',')]
    node: Vec<String>,
    /// Lose every node of this zone; may be repeated
    #[arg(long, group = "loss", value_delimiter = ',')]
    zone: Vec<String>,
    /// Lose this many nodes, like 3 or 30%: for each service, the ones that hurt it most
    #[arg(long, group = "loss", value_name = "AMOUNT", conflicts_with_all = ["node", "zone"])]
    lose: Option<Amount>,
}

impl WhatIf {
    pub(super) async fn run(&self) -> Result<CommandOutput, Failure> {
        let input = self
            .source
            .read_input(InputSpec {
                kinds: &KINDS,
                extras: &[VOLUME, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, NAMESPACE],
                ..InputSpec::default()
            })
            .await?;
        let mut forecast =
            compute_forecast(input.engine.cache(), &input.extras.volumes, &self.get_loss_event(input.engine.cache())?);
        forecast.affected.retain(|workload| self.source.includes_namespace(&workload.key.namespace));
        forecast.volume_bound.retain(|bound| self.source.includes_namespace(&bound.pod.key.namespace));
        let output = match self.source.output {
            Format::Json => TerminalOutput::from_json(&build_json(&forecast), false),
            Format::Table => self.render(&forecast, input.engine.cache().nodes.len()),
        };
        Ok(CommandOutput { output, code: 0, notes: input.into_notes() })
    }

    fn get_loss_event(&self, cache: &ClusterCache) -> Result<LossEvent, Failure> {
        if cache.nodes.is_empty() {
            let command = "kubectl get nodes,pods,deployments,statefulsets,pv -A -o json";
            return Err(Failure(format!(
                "there are no nodes to lose. From files, what-if needs the output of: {command}"
            )));
        }
        let zones: BTreeSet<_> = cache.nodes.values().filter_map(|node| node.zone()).collect();
        if let Some(zone) = self.zone.iter().find(|zone| !zones.contains(zone.as_str())) {
            return Err(Failure(format!("no node is in zone {zone}. The zones are: {}", join_truncated(zones))));
        }
        if let Some(node) = self.node.iter().find(|node| cache.find_node(node).is_none()) {
            return Err(Failure(format!(
                "there is no node {node}. The nodes are: {}",
                join_truncated(cache.nodes.keys())
            )));
        }
        let is_lost = |node: &Node| {
            self.node.iter().any(|name| node.name == name) || self.zone.iter().any(|zone| node.zone() == Some(zone))
        };
        let lost = cache.nodes.values().filter(|node| is_lost(node)).map(|node| node.name.clone());
        Ok(self.lose.map_or_else(|| LossEvent::Nodes(lost.collect()), LossEvent::Worst))
    }

    fn render(&self, forecast: &Forecast, node_count: usize) -> TerminalOutput {
        let mut output = TerminalOutput::default();
        let description = match self.lose {
            Some(_) => "the worst ones for each service".into(),
            None => join_truncated(forecast.lost.iter().map(|node| &node.name)),
        };
        output
            .write_line(
                BOLD,
                format_args!(
                    "If {} of {} died ({description}):",
                    forecast.lost.len(),
                    format_count(node_count, "node")
                ),
            )
            .end_line();
        render_workloads(&mut output, forecast);
        if !forecast.volume_bound.is_empty() {
            output.end_line().write_line(BOLD, "Tied to a place by a volume");
            let rows = forecast.volume_bound.iter().map(|bound| {
                let (style, outcome) = if bound.is_unattachable {
                    (ERROR, "no remaining node can attach it")
                } else {
                    (PLAIN, "can move within it")
                };
                let zone = bound.zone.unwrap_or("its node");
                (style, [bound.pod.key.to_string(), format!("claim {} in {zone}", bound.claim), outcome.into()])
            });
            output.write_table(rows, MAX_ROWS);
        }
        output.end_line();
        let displaced = format_count(forecast.displaced, "displaced pod");
        if forecast.unplaced.is_empty() {
            output.write_line(SUCCESS, format_args!("The remaining nodes have room for {displaced}."));
        } else {
            let (cpu, memory) = sum_unplaced_requests(forecast);
            output.write_line(
                WARNING,
                format_args!(
                    "No room for {} of {displaced}, which need {cpu} CPU and {memory} MiB",
                    forecast.unplaced.len()
                ),
            );
            output
                .write_line(PLAIN, format_args!("  {}", join_truncated(forecast.unplaced.iter().map(|pod| &pod.key))));
            output.write_line(
                PLAIN,
                "  They wait for new nodes. A guard's headroom keeps that room ready: headroom: [{size: 30%}]",
            );
        }
        output.write_line(DIM, "Room counts placeholders as free, and leaves out spread constraints and pod affinity.");
        output
    }
}

fn render_workloads(output: &mut TerminalOutput, forecast: &Forecast) {
    let count_with = |health| forecast.affected.iter().filter(|workload| workload.health == health).count();
    if count_with(Health::Up) == forecast.affected.len() {
        output.write_line(SUCCESS, "Every service keeps at least half of its replicas.");
    } else {
        output.write_line(
            BOLD,
            format_args!(
                "{} down, {} under half",
                format_count(count_with(Health::Down), "service"),
                count_with(Health::UnderHalf)
            ),
        );
    }
    let rows = forecast.affected.iter().map(|AffectedWorkload { key, kind, replicas, remaining, health, .. }| {
        let (style, state) = match health {
            Health::Down => (ERROR, "down"),
            Health::UnderHalf => (WARNING, "under half"),
            Health::Up => (WARNING, "cannot recover"),
        };
        (style, [state.into(), format!("{kind} {key}"), format!("{remaining} of {replicas} left")])
    });
    output.write_table(rows, MAX_ROWS);
    for webhook in &forecast.lost_webhooks {
        output
            .end_line()
            .write_line(ERROR, format_args!("Admission webhook {webhook} fails closed and would have no Ready pod."));
        output.write_line(PLAIN, "  No pod that it admits is created until it is back, and that may include its own.");
    }
}

/// The cores and the mebibytes that the pods with no room ask for.
fn sum_unplaced_requests(forecast: &Forecast) -> (f64, i64) {
    let mut total = Resources::default();
    forecast.unplaced.iter().for_each(|pod| total.add(&pod.spec.requests, 1));
    (f64::from(i32::try_from(total.get("cpu")).unwrap_or(i32::MAX)) / 1000., total.get("memory") / (1000 << 20))
}

fn build_json(forecast: &Forecast) -> Value {
    let services = forecast.affected.iter().map(|workload| {
        let outcome = match workload.health {
            Health::Down => "Down",
            Health::UnderHalf => "UnderHalf",
            Health::Up => "CannotRecover",
        };
        json!({
            "kind": workload.kind, "namespace": workload.key.namespace, "name": workload.key.name,
            "replicas": workload.replicas, "ready": workload.ready, "left": workload.remaining, "outcome": outcome,
        })
    });
    let bound = forecast.volume_bound.iter().map(
        |bound| json!({"pod": bound.pod.key, "claim": bound.claim, "zone": bound.zone, "stranded": bound.is_unattachable}),
    );
    let (cpu, memory) = sum_unplaced_requests(forecast);
    json!({
        "nodes": forecast.lost.iter().map(|node| &node.name).collect::<Vec<_>>(),
        "services": services.collect::<Vec<_>>(),
        "admissionWebhooks": forecast.lost_webhooks,
        "tied": bound.collect::<Vec<_>>(),
        "room": {
            "displaced": forecast.displaced,
            "unplaced": forecast.unplaced.iter().map(|pod| &pod.key).collect::<Vec<_>>(),
            "lackingCpu": cpu,
            "lackingMemoryMiB": memory,
        },
    })
}
