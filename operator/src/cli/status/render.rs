//! The text of `status`. Long lists are cut short, so that what matters fits on one page.

use crate::cli::format_allowed;
use disruption_guard_crds::status::LimitedBy;
use disruption_guard_engine::{
    analysis::text::{format_count, join_truncated},
    storage::{ManualAction, Trigger},
};

use super::model::{Allowed, NodeStatus, PoolStatus, StatusOutput};
use crate::cli::output::{BOLD, Clock, DIM, ERROR, PLAIN, SUCCESS, TerminalOutput, WARNING};

const MAX_ROWS: usize = 6;

pub fn render(status: &StatusOutput, clock: &Clock) -> TerminalOutput {
    let mut output = TerminalOutput::default();
    let time = status.time.to_zoned(clock.zone.clone());
    output.write(DIM, format_args!("{} {}", time.strftime("%a %-d %b %H:%M:%S"), clock.get_zone_name()));
    match status.operator_running {
        Some(true) => output.write_line(DIM, ". The operator is running."),
        Some(false) => output
            .end_line()
            .write_line(ERROR, "The operator is not running: written entries hold, and nothing new is written."),
        None => output.end_line(),
    };
    for pool in &status.pools {
        render_pool(output.end_line(), pool, clock);
    }

    output.end_line();
    if status.workloads.is_empty() {
        output.write_line(SUCCESS, "No service is down or under half.");
    } else {
        output.write_line(BOLD, "Services down or under half");
        let rows = status.workloads.iter().map(|workload| {
            let ready = format!("{} of {} Ready", workload.ready, workload.replicas);
            (if workload.ready == 0 { ERROR } else { WARNING }, [workload.key.to_string(), ready])
        });
        output.write_table(rows, MAX_ROWS);
    }
    if !status.rejected_pods.is_empty() {
        output.write_line(ERROR, "New pods are rejected, so nothing that is evicted is replaced");
        output.write_table(
            status
                .rejected_pods
                .iter()
                .map(|rejection| (PLAIN, [rejection.key.to_string(), rejection.message.clone()])),
            MAX_ROWS,
        );
    }
    if !status.unreadable.is_empty() {
        let objects = status.unreadable.iter().map(|unreadable| format!("{} {}", unreadable.kind, unreadable.object));
        output.write_line(ERROR, format_args!("Cannot be read: {}", join_truncated(objects)));
    }
    if !status.unschedulable_pods.is_empty() {
        output.write_line(WARNING, format_args!("Waiting for a node: {}", join_truncated(&status.unschedulable_pods)));
    }
    let failing = status.guards.iter().filter(|guard| !guard.ready);
    let in_force = status.guards.len() - failing.clone().count();
    output.write_line(PLAIN, format_args!("{in_force} of {} Ready.", format_count(status.guards.len(), "guard")));
    output.write_table(failing.map(|guard| (ERROR, [guard.guard.to_string(), guard.message.clone()])), MAX_ROWS);

    output.end_line().write_line(BOLD, "Next");
    output.write_table(
        list_next_commands(status).into_iter().map(|(command, cause)| (PLAIN, [command, cause.into()])),
        usize::MAX,
    );
    output
}

pub fn render_allowed(output: &mut TerminalOutput, budgets: &[Allowed], clock: &Clock) {
    let rows = budgets.iter().map(|budget| {
        let cause = match budget.limited_by {
            _ if budget.nodes.is_none() => "no budget applies",
            Some(LimitedBy::Freeze) => "a freeze",
            Some(LimitedBy::Hold) => "the brake's hold",
            Some(LimitedBy::Window) => "a guard's window",
            Some(LimitedBy::Pacing) => "pacing after recent losses",
            Some(LimitedBy::PoolBudget) => "the pool's own budget",
            Some(LimitedBy::Drift) => "a drift that needs the empty nodes",
            Some(LimitedBy::Cap) => "the brake's cap",
            None => "an entry that a guard wrote",
        };
        let until = budget.until.map_or_default(|until| format!(", until {}", clock.format_time(until)));
        let unwritten =
            budget.unwritten.map_or_default(|desired| format!("; NOT YET WRITTEN: {}", format_allowed(Some(desired))));
        let style = if budget.nodes == Some(0) || budget.unwritten.is_some() { WARNING } else { PLAIN };
        (style, [budget.reason.to_string(), format_allowed(budget.nodes), format!("{cause}{until}{unwritten}")])
    });
    output.write_table(rows, usize::MAX);
}

fn render_pool(output: &mut TerminalOutput, pool: &PoolStatus, clock: &Clock) {
    output
        .write(BOLD, format_args!("NodePool {}", pool.name))
        .write(PLAIN, format_args!(": {}", format_count(pool.nodes, "node")));
    for (count, state) in [(pool.drifted, "drifted"), (pool.going.len(), "going"), (pool.launching, "launching")] {
        if count > 0 {
            output.write(PLAIN, format_args!(", {count} {state}"));
        }
    }
    if let Some(brake) = &pool.allowance {
        let owner = brake.guard.as_ref().map_or_default(|guard| format!(" of guard {guard}"));
        output.write(
            PLAIN,
            format_args!(". The brake{owner} allows {} in {}, with {} left", brake.nodes, brake.within, brake.left),
        );
    }
    render_allowed(output.end_line(), &pool.budgets, clock);
    let describe_action = |what: &str, action: &ManualAction| {
        let cause = if action.why.is_empty() { String::new() } else { format!(": {}", action.why) };
        format!("  {what} by {} until {}{cause}", action.by, clock.format_time(action.end))
    };
    for freeze in &pool.freezes {
        output.write_line(WARNING, describe_action(&format!("Freeze {}", freeze.id), freeze));
    }
    for hold in &pool.holds {
        let trigger = if hold.trigger == Trigger::Losses { "losses" } else { "pending pods" };
        let [since, earliest, latest] =
            [hold.since, hold.earliest_end, hold.latest_end].map(|time| clock.format_time(time));
        output.write_line(ERROR, format_args!("  The brake tripped at {since}, on {trigger} in pool {}.", hold.pool));
        output.write_line(
            PLAIN,
            format_args!("  The hold ends from {earliest} once workloads recover, and by {latest}. Later losses can start another."),
        );
    }
    if !pool.windows.is_empty() {
        output.write_line(PLAIN, format_args!("  Windows: {}", join_truncated(&pool.windows)));
    }
    if let Some(suspension) = &pool.windows_suspended {
        output.write_line(WARNING, describe_action("Tenants' windows are suspended", suspension));
    }

    let blockers = |node: &NodeStatus| join_truncated(&node.blocked_by);
    let state = |node: &NodeStatus| match node.reason.as_ref().zip(node.since) {
        Some((reason, since)) => format!("{reason} since {}", clock.format_time(since)),
        None => String::new(),
    };
    let going = pool.going.iter().map(|node| {
        let wait = if node.blocked_by.is_empty() { String::new() } else { format!(": {}", blockers(node)) };
        (
            PLAIN,
            [
                "going  ".into(),
                node.node.to_string(),
                state(node),
                format!("{} left{wait}", format_count(node.pods, "pod")),
            ],
        )
    });
    output.write_table(going, MAX_ROWS);
    output.write_table(
        pool.blocked
            .iter()
            .map(|node| (WARNING, ["blocked".into(), node.node.to_string(), state(node), blockers(node)])),
        MAX_ROWS,
    );
    let gone = pool.losses.iter().filter(|loss| pool.going.iter().all(|going| going.node != loss.node));
    let gone = gone.map(|loss| {
        let style = if loss.cause.is_voluntary() { DIM } else { PLAIN };
        (
            style,
            [
                "lost   ".into(),
                loss.node.to_string(),
                format!("{} at {}", loss.cause.name(), clock.format_time(loss.at)),
            ],
        )
    });
    output.write_table(gone, MAX_ROWS);
}

/// The commands that fit the situation, most pressing first.
fn list_next_commands(status: &StatusOutput) -> Vec<(String, &'static str)> {
    let build_command = |line: &str| format!("disruption-guard {line}");
    let find_pool = |test: fn(&PoolStatus) -> bool| status.pools.iter().find(|pool| test(pool)).map(|pool| &pool.name);
    let is_open = |pool: &PoolStatus| pool.budgets.iter().any(|budget| budget.nodes != Some(0));
    let is_disrupted = !status.workloads.is_empty() || status.pools.iter().any(|pool| !pool.going.is_empty());
    let has_findings = status.guards.iter().any(|guard| !guard.ready || guard.findings > 0);
    let steps = [
        (status.operator_running == Some(false) && !status.guards.is_empty())
            .then(|| ("kubectl get pods -A -l app.kubernetes.io/name=disruption-guard".into(), "find the operator")),
        (is_disrupted && status.pools.iter().any(is_open))
            .then(|| (build_command("freeze --all --for 1h"), "stop Karpenter taking more nodes")),
        (status.unschedulable_pods.first())
            .map(|pod| (format!("kubectl describe pod -n {} {}", pod.namespace, pod.name), "see why it has no node")),
        find_pool(|pool| !pool.holds.is_empty())
            .map(|pool| (build_command(&format!("release {pool} --hold")), "end the hold, once the cause has passed")),
        (status.pools.iter().find_map(|pool| pool.freezes.first()))
            .map(|freeze| (build_command(&format!("release --id {}", freeze.id)), "end that freeze")),
        (has_findings || status.guards.is_empty() || find_pool(|pool| !pool.blocked.is_empty()).is_some())
            .then(|| (build_command("check"), "list the findings, with their fixes")),
        (!status.pools.is_empty()).then(|| (build_command("calendar"), "see when each pool opens and closes")),
    ];
    let steps: Vec<_> = steps.into_iter().flatten().collect();
    if steps.is_empty() {
        vec![(build_command("what-if --lose 30%"), "see what a loss of nodes would do")]
    } else {
        steps
    }
}
