//! The manifests that every benchmark uses: teams, each with a namespace, a guard and many similar services.

use disruption_guard_e2e::{Workload, guard};
use serde_json::{Value, json};

pub const APP: &str = "checkout-api";
const ZONES: [&str; 5] = ["Asia/Seoul", "Asia/Kathmandu", "Europe/Berlin", "America/New_York", "UTC"];

pub fn namespace(team: usize) -> String {
    format!("team-{team}")
}

pub fn app(number: usize) -> String {
    format!("{APP}-{number}")
}

/// Its pods have labels, a dozen variables, probes and a volume. The peer serves only rollouts that keep every replica.
pub fn deployment(number: usize, team: usize, replicas: u32) -> Workload {
    let variable = |index| json!({"name": format!("SETTING_{index}"), "value": format!("value-{number}-{index}")});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10});
    Workload::deployment(&namespace(team), &app(number), replicas)
        .with(json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}}}))
        .pod_label("app.kubernetes.io/name", &app(number))
        .pod_label("app.kubernetes.io/part-of", &namespace(team))
        .pod_label("app.kubernetes.io/version", &format!("1.{}.0", number % 40))
        .cpu(&format!("{}m", 50 + number % 15 * 10))
        .container(json!({
            "name": app(number),
            "env": (0..12).map(variable).collect::<Value>(),
            "ports": [{"name": "http", "containerPort": 8080}],
            "livenessProbe": probe,
            "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        }))
        .pod_spec(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}))
}

/// The windows that each team's guard has.
#[derive(Clone, Copy)]
pub enum Windows {
    /// A short blackout on weekdays, at a time and in a zone of the team's own.
    Different,
    /// A blackout whose schedule fires every minute of every other hour.
    EveryMinute,
}

pub fn build_guard(team: usize, windows: Windows) -> Value {
    let (hour, minute) = (team % 6, team % 47);
    let blackout = match windows {
        Windows::Different => json!({
            "name": "peak",
            "days": ["Mon", "Tue", "Wed", "Thu", "Fri"],
            "from": format!("{hour}:{minute:02}"),
            "to": format!("{hour}:{:02}", minute + 1 + team % 11),
        }),
        Windows::EveryMinute => json!({"name": "ticks", "schedule": "* */2 * * *", "duration": "1m"}),
    };
    guard(&namespace(team), "guard", json!({"timeZone": ZONES[team % ZONES.len()], "blackouts": [blackout]}))
}
