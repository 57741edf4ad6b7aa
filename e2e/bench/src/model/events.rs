//! The objects of a cluster at rest, as its watches would deliver them. A team's pods all run on one pool.

use disruption_guard_e2e::{Pool, ZONES};
use disruption_guard_engine::cache::Kind;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::company::{self, Windows};

const REPLICAS: usize = 3;
const HASH: &str = "7c9f8d6b54";

#[derive(Clone, Copy)]
pub struct Size {
    pub deployments: usize,
    pub teams: usize,
    pub pools: usize,
    pub windows: Windows,
}

impl Size {
    pub fn list_objects(self, now: Timestamp) -> impl Iterator<Item = (Kind, Value)> {
        let pools = (0..self.pools).map(|pool| (Kind::Pool, Pool::new(&format!("pool-{pool}")).into()));
        let guards = (0..self.teams)
            .map(move |team| (Kind::Guard, add_identity(company::build_guard(team, self.windows), team)));
        let nodes = (0..self.count_nodes()).flat_map(move |node| {
            [(Kind::Node, self.build_node(node, now)), (Kind::Claim, self.build_claim(node, false, now))]
        });
        let services = (0..self.deployments).flat_map(move |number| {
            let pods = (0..REPLICAS).map(move |replica| (Kind::Pod, self.build_pod(number, replica, true, now)));
            [(Kind::Deployment, self.build_deployment(number)), (Kind::Pdb, self.build_pdb(number))]
                .into_iter()
                .chain(pods)
        });
        pools.chain(guards).chain(nodes).chain(services)
    }

    fn count_nodes(self) -> usize {
        self.deployments / 10
    }

    pub fn build_deployment(self, number: usize) -> Value {
        add_identity(company::deployment(number, number % self.teams, 3).into(), number)
    }

    pub fn build_pod(self, number: usize, replica: usize, is_ready: bool, now: Timestamp) -> Value {
        let (mut pod, app) = (self.build_deployment(number)["spec"]["template"].take(), company::app(number));
        let team = number % self.teams;
        let node = (number / self.pools + replica) * self.pools % self.count_nodes() + team % self.pools;
        pod["metadata"]["namespace"] = company::namespace(team).into();
        pod["metadata"]["name"] = format!("{app}-{HASH}-x7k2{replica}").into();
        pod["metadata"]["labels"]["pod-template-hash"] = HASH.into();
        pod["metadata"]["ownerReferences"] = build_owners("apps/v1", "ReplicaSet", &format!("{app}-{HASH}"), number);
        pod["spec"]["nodeName"] = format_node_name(node).into();
        let ready = build_condition("Ready", if is_ready { "True" } else { "False" }, "", now);
        pod["status"] =
            json!({"phase": "Running", "conditions": [build_condition("PodScheduled", "True", "", now), ready]});
        add_identity(pod, number * REPLICAS + replica)
    }

    pub fn build_pdb(self, number: usize) -> Value {
        let (app, team) = (company::app(number), number % self.teams);
        let owners = build_owners("disruptionguard.dev/v1alpha1", "DisruptionGuard", "guard", team);
        let of_a_deployment = json!({"key": "pod-template-hash", "operator": "Exists"});
        let pdb = json!({
            "metadata": {"namespace": company::namespace(team), "name": format!("{app}-guard"), "ownerReferences": owners},
            "spec": {
                "selector": {"matchLabels": {"app": app}, "matchExpressions": [of_a_deployment]},
                "maxUnavailable": "25%",
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
            },
        });
        add_identity(pdb, number)
    }

    fn build_node(self, node: usize, now: Timestamp) -> Value {
        let mut labels: Value =
            (0..20).map(|index| (format!("provider.example/property-{index}"), "some-value")).collect();
        labels["karpenter.sh/nodepool"] = format!("pool-{}", node % self.pools).into();
        labels["kubernetes.io/hostname"] = format_node_name(node).into();
        labels["topology.kubernetes.io/zone"] = ZONES[node % ZONES.len()].into();
        let allocatable = json!({"cpu": "8", "memory": "32Gi", "pods": "110"});
        let status = json!({"allocatable": allocatable, "conditions": [build_condition("Ready", "True", "", now)]});
        add_identity(json!({"metadata": {"name": format_node_name(node), "labels": labels}, "status": status}), node)
    }

    pub fn build_claim(self, node: usize, is_going: bool, now: Timestamp) -> Value {
        let launched = now - SignedDuration::from_hours(i64::try_from(node % 700).unwrap_or(0));
        let mut conditions = vec![build_condition("Initialized", "True", "", launched)];
        conditions.extend(is_going.then(|| build_condition("DisruptionReason", "True", "Drifted", now)));
        let mut claim = self.build_node(node, now);
        claim["metadata"]["creationTimestamp"] = json!(launched);
        claim["spec"] = json!({"expireAfter": "720h"});
        claim["status"] = json!({"nodeName": format_node_name(node), "conditions": conditions});
        claim
    }
}

fn format_node_name(node: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", node / 250, node % 250)
}

fn format_uid(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

fn add_identity(mut object: Value, number: usize) -> Value {
    object["metadata"]["uid"] = format_uid(number).into();
    object["metadata"]["resourceVersion"] = number.to_string().into();
    object
}

fn build_owners(api_version: &str, kind: &str, name: &str, number: usize) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": format_uid(number), "controller": true}])
}

fn build_condition(kind: &str, status: &str, reason: &str, since: Timestamp) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "lastTransitionTime": since})
}
