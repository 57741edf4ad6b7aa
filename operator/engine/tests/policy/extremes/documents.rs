//! Generates a small cluster whose objects refer to each other, with every field that the engine reads.

use disruption_guard_engine::{
    cache::{Kind, Placeholders},
    storage::{WorkloadKind, names},
};
use serde_json::{Value, json};

use super::values::Generator;

const NODE_COUNT: usize = 5;
const WORKLOADS: [(&str, WorkloadKind); 3] =
    [("web", WorkloadKind::Deployment), ("api", WorkloadKind::Deployment), ("db", WorkloadKind::StatefulSet)];

impl Generator {
    /// Each object, with its kind and its key.
    pub fn generate_cluster(&mut self) -> Vec<(Kind, String, Value)> {
        let namespace = self.build_name("shop", 63);
        let mut objects = vec![
            (Kind::ConfigMap, format!("{0}/{0}", names::PRODUCT), self.generate_settings()),
            (Kind::Guard, self.build_guard_key(), self.generate_guard()),
            (Kind::Guard, format!("{}/second", self.choose(&[&namespace, names::PRODUCT])), self.generate_guard()),
            (Kind::Pool, self.build_name("pool", 63), self.generate_pool()),
            (Kind::Deployment, format!("{}/stale", Placeholders::default().namespace), self.generate_placeholder()),
        ];
        for index in 0..NODE_COUNT {
            let name = self.build_node_name(index);
            objects.push((Kind::Claim, name.clone(), self.generate_claim(&name)));
            objects.push((Kind::Node, name, self.generate_node()));
        }
        for (app, kind) in WORKLOADS {
            let name = self.build_name(app, 253);
            let key = format!("{namespace}/{name}");
            objects.push((
                Kind::from_api_version_and_kind("apps/v1", kind.name()).unwrap(),
                key.clone(),
                self.generate_workload(app),
            ));
            for index in 0..self.choose(&[1, 3]) {
                let pod = self.build_name(&format!("{app}-{index}"), 253);
                objects.push((Kind::Pod, format!("{namespace}/{pod}"), self.generate_pod(app, kind, &name)));
            }
            if self.is_one_in(2) {
                let pdb = self.choose(&[format!("{namespace}/{app}"), format!("{namespace}/{name:.200}-guard")]);
                objects.push((Kind::Pdb, pdb, self.generate_pdb(app)));
            }
            objects.push((Kind::Autoscaler, key.clone(), self.generate_autoscaler(kind, &name)));
            objects.push((Kind::Service, format!("{namespace}/{app}"), self.generate_service(app)));
        }
        if self.is_one_in(2) {
            let quota =
                json!({"spec": {"hard": self.generate_resources()}, "status": {"used": self.generate_resources()}});
            objects.push((Kind::Quota, format!("{namespace}/quota"), quota));
        }
        objects
    }

    /// The ledgers of the generated pool and of one that has been deleted, with their keys.
    pub fn generate_ledgers(&mut self) -> [(String, Value); 2] {
        [self.build_name("pool", 63), "deleted".into()].map(|pool| {
            let data = json!({names::LEDGER_KEY: self.generate_ledger(&pool).to_string()});
            (format!("{}/{}", names::PRODUCT, names::get_ledger_name(&pool)), json!({"data": data}))
        })
    }

    fn build_guard_key(&self) -> String {
        format!("{}/{}", self.build_name("shop", 63), self.build_name("guard", 253))
    }

    fn build_node_name(&self, index: usize) -> String {
        self.build_name(&format!("node-{index}"), 253)
    }

    fn choose_node_name(&mut self) -> String {
        let index = self.choose(&std::array::from_fn::<_, NODE_COUNT, _>(|index| index));
        self.build_node_name(index)
    }

    fn generate_unsigned_count(&mut self) -> Value {
        self.mix(&json!([1, 5, 30]), &json!([0, i32::MAX, u32::MAX]))
    }

    fn generate_metadata(&mut self, labels: &Value, annotation_keys: &[&str]) -> Value {
        let annotations: Value = annotation_keys.iter().map(|key| (*key, self.generate_annotation())).collect();
        let managed_fields =
            json!([{"manager": names::PRODUCT, "time": self.generate_time(), "fieldsV1": {"f:spec": {}}}]);
        // A merge patch omits the fields that are null, as the API server does.
        let mut metadata = json!({});
        let patch = json!({
            "creationTimestamp": self.generate_time(),
            "deletionTimestamp": self.generate_optional_time(5),
            "labels": labels,
            "annotations": annotations,
            "managedFields": managed_fields,
        });
        json_patch::merge(&mut metadata, &patch);
        metadata
    }

    /// One condition for each `(type, reason, period)`, which is true once in `period` calls.
    fn generate_conditions(&mut self, conditions: &[(&str, &str, u32)]) -> Value {
        let generate_condition = |(condition_type, reason, period): &(&str, &str, u32)| {
            let status = if self.is_one_in(*period) { "True" } else { "False" };
            let message =
                self.choose(&["exceeded quota", "failed calling webhook \"a\"", &"€".repeat(11_000)]).to_owned();
            let time = self.generate_time();
            json!({"type": condition_type, "status": status, "reason": reason, "message": message, "lastTransitionTime": time})
        };
        conditions.iter().map(generate_condition).collect()
    }

    fn generate_settings(&mut self) -> Value {
        let mut limits = json!({"headroom": {
            "cpu": self.generate_quantity(),
            "memory": self.generate_quantity(),
            "pods": self.generate_unsigned_count(),
            "nodes": self.generate_unsigned_count(),
            "extendedResources": ["pods"],
        }});
        for field in ["closedFor", "openFor", "maxRollDuration", "within", "maxHold"] {
            limits[field] = self.mix(&json!(["2h", "14d"]), &json!(["0s", "1s", "1m", "3660d"]));
        }
        let settings = json!({
            "observeOnly": self.is_one_in(20),
            "annotateNodes": self.is_one_in(2),
            "launchAhead": self.generate_unsigned_count(),
            "limits": limits,
        });
        json!({"data": {names::SETTINGS_KEY: settings.to_string()}})
    }

    fn generate_window(&mut self) -> Value {
        let [start, end] = [(); 2].map(|()| {
            self.mix(
                &json!(["2027-01-04", "2027-01-06T09:00"]),
                &json!(["0000-01-01", "2000-01-01", "2999-12-31", "9999-12-31"]),
            )
        });
        let [from, to] = [(); 2].map(|()| self.mix(&json!(["9:00", "17:00"]), &json!(["00:00", "23:59", "24:00"])));
        let forms = [
            json!({"start": start, "end": end}),
            json!({"from": from, "to": to, "except": ["0000-01-01", "9999-12-31"]}),
            json!({"schedule": self.generate_schedule(), "duration": self.generate_duration()}),
        ];
        self.choose(&forms)
    }

    fn generate_guard(&mut self) -> Value {
        let spec = json!({
            "mode": self.mix(&json!(["Enforce"]), &json!(["Enforce", "Observe"])),
            "podBudget": {
                self.choose(&["maxUnavailable", "minAvailable"]): self.generate_amount(),
                "blockTimeout": self.generate_duration(),
            },
            "singletons": self.choose(&["Surge", "Surge", "Pin", "Allow"]),
            "brake": {
                "nodes": self.generate_amount(),
                "within": self.generate_duration(),
                "hold": self.generate_duration(),
                "maxHold": self.generate_duration(),
                "pendingPods": self.generate_count(),
            },
            "timeZone": self.mix(&json!(["UTC"]), &json!(["Pacific/Kiritimati", "Etc/GMT+12", "Australia/Lord_Howe"])),
            "leadTime": self.generate_duration(),
            "blackouts": Vec::from_iter(self.is_one_in(2).then(|| self.generate_window())),
            "maintenanceWindows": Vec::from_iter(self.is_one_in(4).then(|| self.generate_window())),
            "headroom": [
                {"size": self.generate_amount(), "spread": self.choose(&["Zone", "Node"]), "during": self.generate_window()},
                {"holdPeak": self.generate_duration(), "whileBraking": self.is_one_in(4)},
            ],
            "nodePools": self.is_one_in(3).then(|| json!({})),
        });
        let conditions = self.generate_conditions(&[("Ready", "InForce", 2), ("Braking", "Armed", 2)]);
        let status = json!({"observedGeneration": self.choose(&[-1, i64::MAX]), "conditions": conditions});
        json!({"metadata": self.generate_metadata(&json!({}), &[names::IGNORE]), "spec": spec, "status": status})
    }

    fn generate_pool(&mut self) -> Value {
        let [freeze, release, suspension] = [(); 3].map(|()| {
            let action =
                json!({"id": "a", "by": "", "why": "", "start": self.generate_time(), "end": self.generate_time()});
            self.is_one_in(3).then_some(action)
        });
        let actions =
            json!({"freezes": Vec::from_iter(freeze), "holdReleased": release, "windowsSuspended": suspension});
        let mut metadata = self.generate_metadata(&json!({}), &[names::IGNORE]);
        metadata["annotations"][names::MANUAL_ACTIONS] = json!(actions.to_string());
        let extreme_nodes = json!(["0", "100%", "4294967295", "99999999999999999999", "000", "0099999999999999999999"]);
        let scheduled = json!({
            "nodes": self.mix(&json!(["1", "10%"]), &extreme_nodes),
            "schedule": self.generate_schedule(),
            "duration": self.generate_duration(),
        });
        let mut budgets = vec![json!({"nodes": "50%", "reasons": ["Drifted"]}); self.choose(&[0, 1, 1, 48, 49])];
        budgets.push(scheduled);
        let template = json!({"spec": {
            "expireAfter": self.generate_duration(),
            "terminationGracePeriod": self.generate_duration(),
            "taints": [{"key": "a", "effect": "NoSchedule", "timeAdded": self.generate_time()}],
            "requirements": [{"key": names::CAPACITY_TYPE, "operator": "In", "values": ["spot"], "minValues": 50}],
        }});
        let disruption = json!({"budgets": budgets, "consolidateAfter": self.generate_duration()});
        let spec = json!({"disruption": disruption, "template": template, "limits": self.generate_resources()});
        json!({"metadata": metadata, "spec": spec})
    }

    fn generate_ledger(&mut self, pool: &str) -> Value {
        let guard = self.build_guard_key();
        // A ledger has at most one loss for each claim.
        let losses = [0, 1, NODE_COUNT].map(|index| {
            let (name, cause) = (self.build_node_name(index), self.choose(&["Drifted", "Spot", "Deleted"]));
            let state = self.choose(&["Queued", "Lost", "Recovered"]);
            json!({"claim": name, "node": name, "cause": cause, "at": self.generate_time(), "state": state})
        });
        let extreme_within = json!(["PT0S", "-PT1H", "PT2562047788015215H", "-PT2562047788015215H"]);
        let hold = json!({
            "guards": [guard],
            "trigger": self.choose(&["Losses", "PendingPods"]),
            "since": self.generate_time(),
            "earliestEnd": self.generate_time(),
            "end": self.generate_time(),
            "within": self.mix(&json!(["PT5M"]), &extreme_within),
        });
        json!({
            "pool": pool,
            "reach": {&guard: self.generate_optional_time(2)},
            "losses": losses,
            "size": self.generate_unsigned_count(),
            "peaks": [[self.generate_unsigned_count(), self.generate_time()]],
            "hurt": [{"namespace": self.build_name("shop", 63), "kind": "Deployment", "name": self.build_name("web", 253)}],
            "holds": Vec::from_iter(self.is_one_in(2).then_some(hold)),
            "closures": {"Drifted": [self.generate_time(), self.generate_time()]},
            "openings": {"Drifted": [{"start": self.generate_time(), "end": self.generate_time()}]},
            "trouble": self.is_one_in(4).then(|| json!({"Refused": ""})),
        })
    }

    fn generate_placeholder(&mut self) -> Value {
        let peak = json!({"replicas": self.generate_unsigned_count(), "until": self.generate_time()});
        let peaks = json!({format!("Deployment {}", self.build_name("web", 253)): peak});
        let record = json!({"guard": self.build_guard_key(), "template": "", "peaks": peaks});
        let metadata = json!({"annotations": {names::PLACEHOLDER: record.to_string()}});
        json!({"metadata": metadata, "spec": {"replicas": self.generate_count()}})
    }

    fn generate_node(&mut self) -> Value {
        let labels = json!({names::NODE_POOL: self.build_name("pool", 63), names::ZONE: self.choose(&["a", "b"]), "size": i64::MAX.to_string()});
        let key = self.choose(&[names::DISRUPTED, "node.kubernetes.io/unschedulable"]);
        let taint =
            self.is_one_in(2).then(|| json!({"key": key, "effect": "NoSchedule", "timeAdded": self.generate_time()}));
        let period = self.choose(&[1, 1, 3]);
        json!({
            "metadata": self.generate_metadata(&labels, &[names::DO_NOT_DISRUPT, names::PINNED]),
            "spec": {"unschedulable": self.is_one_in(4), "taints": Vec::from_iter(taint)},
            "status": {"allocatable": self.generate_resources(), "conditions": self.generate_conditions(&[("Ready", "", period)])},
        })
    }

    fn generate_claim(&mut self, node: &str) -> Value {
        let labels = json!({names::NODE_POOL: self.build_name("pool", 63), names::CAPACITY_TYPE: self.choose(&["spot", "on-demand"])});
        let (reason, period) =
            (self.choose(&["Drifted", "Drifted", "Underutilized", "Empty", ""]), self.choose(&[1, 2]));
        let conditions = self.generate_conditions(&[
            ("Launched", "", 1),
            ("Initialized", "", period),
            ("Drifted", "", 2),
            ("DisruptionReason", reason, 4),
            ("Rebooting", "", 20),
            ("InstanceTerminating", "", 20),
        ]);
        let annotation_keys = [names::TERMINATION_TIMESTAMP, names::NODE_POOL_HASH, names::ORIGINAL_HASH];
        json!({
            "metadata": self.generate_metadata(&labels, &annotation_keys),
            "spec": {"expireAfter": self.generate_duration(), "terminationGracePeriod": self.generate_duration()},
            "status": {"nodeName": node, "providerID": self.choose(&["aws:///a", "azure:///a"]), "conditions": conditions},
        })
    }

    fn generate_pod_spec(&mut self) -> Value {
        let [container, sidecar] = [(); 2].map(|()| {
            let [delay, period, threshold] = [(); 3].map(|()| self.generate_count());
            json!({
                "name": self.build_name("main", 63),
                "ports": [{}],
                "resources": {"requests": self.generate_resources(), "limits": self.generate_resources()},
                "restartPolicy": "Always",
                "livenessProbe": {"initialDelaySeconds": delay, "periodSeconds": period, "failureThreshold": threshold},
            })
        });
        let bound = self.choose(&[0, i64::MIN, i64::MAX]).to_string();
        let term = json!({"matchExpressions": [{"key": "size", "operator": "Gt", "values": [bound]}]});
        let toleration =
            json!({"key": self.mix(&json!(["a"]), &json!([""])), "operator": "Exists", "tolerationSeconds": i64::MIN});
        json!({
            "containers": [container],
            "initContainers": [sidecar],
            "overhead": self.generate_resources(),
            "resources": {"requests": self.generate_resources()},
            "priority": self.mix(&json!([0]), &json!([i32::MIN, i32::MAX])),
            "terminationGracePeriodSeconds": self.mix(&json!([30]), &json!([0, i64::MIN, i64::MAX])),
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
            "tolerations": [toleration],
            "topologySpreadConstraints": [{"topologyKey": self.choose(&[names::ZONE, names::HOSTNAME]), "maxSkew": self.generate_count()}],
            "volumes": self.mix(&json!([[]]), &json!([[{"persistentVolumeClaim": {"claimName": self.build_name("data", 253)}}]])),
        })
    }

    fn generate_workload(&mut self, app: &str) -> Value {
        let labels = json!({"app": app});
        let template_keys = [names::DO_NOT_DISRUPT, names::DO_NOT_EVICT, names::SAFE_TO_EVICT];
        let spec = json!({
            "replicas": self.generate_count(),
            "minReadySeconds": self.generate_count(),
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxSurge": self.generate_amount(), "maxUnavailable": self.generate_amount()}},
            "template": {"metadata": self.generate_metadata(&labels, &template_keys), "spec": self.generate_pod_spec()},
        });
        json!({
            "metadata": self.generate_metadata(&labels, &[names::PLACEHOLDER, names::DO_NOT_DISRUPT, names::IGNORE]),
            "spec": spec,
            "status": {"conditions": self.generate_conditions(&[("ReplicaFailure", "FailedCreate", 5)])},
        })
    }

    fn generate_pod(&mut self, app: &str, kind: WorkloadKind, workload: &str) -> Value {
        let annotation_keys = [
            names::DO_NOT_DISRUPT,
            names::ORIGINAL_DO_NOT_DISRUPT,
            names::PINNED,
            names::DETACHED,
            names::EVICTION_REQUESTED,
            names::SURGE_ENDED,
        ];
        let mut metadata = self.generate_metadata(&json!({"app": app, kind.pod_label(): "1a"}), &annotation_keys);
        let is_detached = metadata["annotations"][names::DETACHED].is_string();
        let (owner_kind, owner) = match kind {
            _ if self.is_one_in(10) => (self.choose(&["Job", "DaemonSet"]), workload.to_owned()),
            WorkloadKind::Deployment if !is_detached => ("ReplicaSet", format!("{workload:.250}-1a")),
            _ => (kind.name(), workload.to_owned()),
        };
        metadata["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": owner_kind, "name": owner, "controller": true}]);
        let mut spec = self.generate_pod_spec();
        spec["nodeName"] = json!(self.choose_node_name());
        let (period, reason) = (self.choose(&[1, 2]), self.choose(&["", "Unschedulable"]));
        let status = json!({
            "phase": self.mix(&json!(["Running"]), &json!(["Pending", "Failed"])),
            "startTime": self.generate_time(),
            "nominatedNodeName": self.choose_node_name(),
            "conditions": self.generate_conditions(&[("Ready", "", period), ("PodScheduled", reason, 2)]),
            "containerStatuses": [{"ready": self.is_one_in(2), "restartCount": self.generate_count()}],
        });
        json!({"metadata": metadata, "spec": spec, "status": status})
    }

    fn generate_pdb(&mut self, app: &str) -> Value {
        let mut metadata = self.generate_metadata(&json!({}), &[names::UNBLOCKED_AT_REPLICAS, names::TAKEN_OVER_BY]);
        let owner = json!({"apiVersion": Kind::Guard.api_version(), "name": "guard", "controller": true});
        metadata["ownerReferences"] = json!(Vec::from_iter(self.is_one_in(2).then_some(owner)));
        let field = self.choose(&["maxUnavailable", "minAvailable"]);
        let status = json!({
            "observedGeneration": i64::MAX,
            "disruptionsAllowed": self.mix(&json!([0]), &json!([i32::MAX])),
            "disruptedPods": {"a": self.generate_time()},
            "conditions": self.generate_conditions(&[("DisruptionAllowed", "", 4)]),
        });
        json!({"metadata": metadata, "spec": {field: self.generate_amount(), "selector": {"matchLabels": {"app": app}}}, "status": status})
    }

    fn generate_autoscaler(&mut self, kind: WorkloadKind, workload: &str) -> Value {
        json!({"spec": {
            "scaleTargetRef": {"kind": kind.name(), "name": workload},
            "minReplicas": self.generate_count(),
            "maxReplicas": self.generate_count(),
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": self.choose(&[0, 3600])}},
        }})
    }

    fn generate_service(&mut self, app: &str) -> Value {
        let annotations = json!({"alb.ingress.kubernetes.io/target-type": self.choose(&["ip", "instance", ""])});
        let policy = self.choose(&["Local", "Cluster"]);
        let spec = json!({"selector": {"app": app}, "externalTrafficPolicy": policy, "ports": [{"name": "http"}]});
        json!({"metadata": {"annotations": annotations}, "spec": spec})
    }
}
