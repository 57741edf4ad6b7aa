//! `release`: removes one freeze, ends a hold, or suspends tenants' windows. All else on a pool stays as it is.

use std::collections::BTreeMap;

use disruption_guard_engine::{
    Engine,
    analysis::text::join_truncated,
    cache::{Kind, Pool},
    policy::pool::{
        manual_actions::{plan_hold_release, plan_with_actions, remove_freeze},
        plan_pool,
    },
    storage::{ManualAction, ManualActions, Name},
};
use jiff::SignedDuration;

use super::{Target, build_output, read_local_clock};
use crate::{
    api,
    cli::{
        CommandOutput, Failure,
        connection::Session,
        output::{Clock, ERROR, PLAIN, SUCCESS, TerminalOutput},
        status::{model::list_allowed, render::render_allowed},
        times::{self, read_clock},
    },
};

pub const EXAMPLES: &str = "\
Examples:
  disruption-guard release --all                    end the freeze
  disruption-guard release --id f3a9c1              end one of several
  disruption-guard release default --hold           end the brake's hold
  disruption-guard release --all --windows --for 4h --reason 'CVE-2027-1234'

--windows keeps the brake's cap, and the windows of the platform team's guards.";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true).multiple(true))]
pub struct Release {
    /// The freeze to end, as freeze and status print it
    #[arg(long, group = "target", conflicts_with_all = ["hold", "windows"])]
    id: Option<String>,
    /// End the brake's hold instead of a freeze, on every pool that it closes
    #[arg(long, conflicts_with = "windows")]
    hold: bool,
    /// Suspend tenants' blackouts and maintenance windows instead of ending a freeze
    #[arg(long, requires = "length")]
    windows: bool,
    /// How long to suspend windows, like 4h. A later suspension replaces this one
    #[arg(long = "for", value_name = "LENGTH", requires = "windows", value_parser = times::parse_duration)]
    length: Option<SignedDuration>,
    #[command(flatten)]
    target: Target,
}

/// Every kind that a pool's plan reads.
const POOL_PLAN_KINDS: [Kind; 9] = [
    Kind::ConfigMap,
    Kind::Guard,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::Pod,
    Kind::Pdb,
    Kind::Node,
    Kind::Claim,
    Kind::Pool,
];

impl Release {
    pub(in crate::cli) async fn run(&self) -> Result<CommandOutput, Failure> {
        let session = self.target.connection.open_session().await?;
        let kinds: &[Kind] = if self.hold || self.windows { &POOL_PLAN_KINDS } else { &[Kind::Pool] };
        let mut engine =
            session.load_engine(&self.target.operator_namespace, kinds, &[], None, &mut Vec::new()).await?;
        engine.apply_hold_releases(read_clock());
        let cache = engine.cache();
        let names = self.target.resolve_pools(&session, cache).await?;
        if !self.hold && !self.windows {
            let pools: Vec<_> =
                cache.pools.values().map(AsRef::as_ref).filter(|pool| names.contains(&pool.name)).collect();
            return self.remove_freezes(&session, &pools).await;
        }
        // Planning without the ledgers would drop holds and pacing that are in force.
        if let Some((_, key)) = cache.unreadable.keys().find(|(kind, _)| *kind == Kind::ConfigMap) {
            return Err(Failure(format!("cannot plan the pools: ConfigMap {key} is unreadable; correct or delete it")));
        } else if cache.stored_ledgers.is_empty()
            && cache.pools.values().any(|pool| pool.list_our_budgets().next().is_some())
        {
            let namespace = &cache.operator_namespace;
            return Err(Failure(format!(
                "the operator keeps no state in the namespace {namespace}; set --operator-namespace"
            )));
        }
        let action = self.target.build_action(&session, self.length.unwrap_or_default()).await;
        let (writes, success_text) = if self.hold {
            (plan_hold_release(&engine.get_context(action.start), &names, &action), "Ended the hold on")
        } else {
            let suspension = ManualActions { windows_suspended: Some(action), ..ManualActions::default() };
            (names.into_iter().map(|name| (name, suspension.clone())).collect(), "Suspended tenants' windows on")
        };
        let (mut output, mut has_failed) = (TerminalOutput::default(), false);
        if writes.is_empty() {
            output.write_line(PLAIN, "The brake holds none of these pools.");
        }
        for (name, added) in writes {
            match write_actions(&session, &engine, &name, &added).await {
                Ok(pool) => {
                    engine.record_stored_pool(pool.clone(), read_clock());
                    let context = engine.get_context(read_clock());
                    output.write_line(SUCCESS, format_args!("{success_text} {name}. It now allows:"));
                    render_allowed(
                        &mut output,
                        &list_allowed(&context, &pool, &plan_pool(&context, &pool)),
                        &read_local_clock(),
                    );
                }
                Err(failure) => {
                    has_failed = true;
                    output.write_line(ERROR, format_args!("{name} is NOT released: {failure}"));
                }
            }
        }
        Ok(build_output(output, has_failed, Vec::new()))
    }

    /// Ends one freeze, and removes the entries of those that have ended.
    async fn remove_freezes(&self, session: &Session, pools: &[&Pool]) -> Result<CommandOutput, Failure> {
        let (mut output, clock, mut has_failed) = (TerminalOutput::default(), read_local_clock(), false);
        let id = self.choose_freeze(pools, &clock)?;
        if id.is_none() {
            output.write_line(
                PLAIN,
                "None of these pools is frozen. For the brake use --hold, and for a blackout --windows.",
            );
        }
        let is_removed = |freeze: &&ManualAction| Some(&freeze.id) == id.as_ref() || freeze.end <= clock.now;
        for pool in pools {
            let removed: Vec<_> =
                pool.manual_actions.freezes.iter().filter(is_removed).map(|freeze| &freeze.id).collect();
            if removed.is_empty() {
                continue;
            }
            let get_desired = |pool: &Pool| Some(remove_freeze(pool, id.as_deref(), clock.now));
            match api::pool::write_pool(&session.client, pool, get_desired, || {}).await {
                Ok(stored) if !stored.manual_actions.freezes.iter().any(|freeze| is_removed(&freeze)) => {
                    output.write_line(
                        SUCCESS,
                        format_args!("Ended freeze {} on {}.", join_truncated(removed), pool.name),
                    );
                    for other in &stored.manual_actions.freezes {
                        output.write_line(
                            PLAIN,
                            format_args!("  It is still under freeze {}", describe_freeze(other, &clock)),
                        );
                    }
                }
                result => {
                    has_failed = true;
                    let cause = result.map_or_else(
                        |error| session.explain_error(&error).0,
                        |_| "admission put the freeze back".into(),
                    );
                    output.write_line(ERROR, format_args!("{} is STILL frozen: {cause}", pool.name));
                }
            }
        }
        Ok(build_output(output, has_failed, Vec::new()))
    }

    /// The id of the freeze to end, or `None` if none is active. Of several, it never guesses.
    fn choose_freeze(&self, pools: &[&Pool], clock: &Clock) -> Result<Option<String>, Failure> {
        let active = pools.iter().flat_map(|pool| &pool.manual_actions.freezes).filter(|freeze| clock.now < freeze.end);
        let active: BTreeMap<_, _> = active.map(|freeze| (&freeze.id, describe_freeze(freeze, clock))).collect();
        let listed = join_truncated(active.values());
        match &self.id {
            None if active.len() <= 1 => Ok(active.into_keys().next().cloned()),
            None => Err(Failure(format!("there are several freezes; choose one with --id: {listed}"))),
            Some(id) if active.contains_key(id) => Ok(Some(id.clone())),
            Some(id) if active.is_empty() => Err(Failure(format!("there is no freeze {id}, nor any other"))),
            Some(id) => Err(Failure(format!("there is no freeze {id}. There is: {listed}"))),
        }
    }
}

fn describe_freeze(freeze: &ManualAction, clock: &Clock) -> String {
    format!("{} by {} until {} {:?}", freeze.id, freeze.by, clock.format_time(freeze.end), freeze.why)
}

/// Records `added` on the pool `name`, with the entries that the operator would then write.
async fn write_actions(
    session: &Session,
    engine: &Engine,
    name: &Name,
    added: &ManualActions,
) -> Result<Pool, Failure> {
    let pool =
        engine.cache().pools.get(name).ok_or_else(|| Failure(format!("cannot update NodePool {name}: not found")))?;
    let get_desired = |pool: &Pool| {
        let plan = plan_with_actions(&engine.get_context(read_clock()), pool, added);
        Some((plan.entries.budgets, plan.manual_actions))
    };
    api::pool::write_pool(&session.client, pool, get_desired, || {})
        .await
        .map_err(|error| session.explain_error(&error))
}
