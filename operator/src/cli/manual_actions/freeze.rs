//! `freeze`: a dated zero for every reason. It needs only the pools, and lapses by itself.

use disruption_guard_crds::reason::Reason;
use disruption_guard_engine::{
    analysis::text::{format_count, join_truncated},
    cache::{Claim, Kind, Pool},
    effect::{Limit, compute_timeline},
    policy::pool::manual_actions::add_freeze,
    storage::{MAX_BUDGETS, ManualAction, names},
    time::Span,
};
use futures::future::join_all;
use jiff::SignedDuration;

use super::{Target, build_output, read_local_clock};
use crate::{
    api,
    cli::{
        CommandOutput, Failure,
        connection::Session,
        output::{BOLD, Clock, ERROR, PLAIN, SUCCESS, TerminalOutput},
        times,
    },
};

pub const EXAMPLES: &str = "\
Examples:
  disruption-guard freeze --all --for 2h --reason 'INC-4312: zone outage'
  disruption-guard freeze default gpu --for 30m
  disruption-guard freeze --guard shop -n shop --for 1d

A freeze ends by itself, or with: disruption-guard release";

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Freeze {
    /// How long, like 30m, 2h or 1d
    #[arg(long = "for", value_name = "LENGTH", value_parser = times::parse_duration)]
    length: SignedDuration,
    #[command(flatten)]
    target: Target,
}

impl Freeze {
    pub(in crate::cli) async fn run(&self) -> Result<CommandOutput, Failure> {
        let (session, operator_namespace, mut notes) =
            (self.target.connection.open_session().await?, &self.target.operator_namespace, Vec::new());
        let engine = session.load_engine(operator_namespace, &[Kind::Pool], &[], None, &mut notes).await?;
        let cache = engine.cache();
        let names = self.target.resolve_pools(&session, cache).await?;
        let action = self.target.build_action(&session, self.length).await;
        let pools: Vec<_> = cache.pools.values().filter(|pool| names.contains(&pool.name)).collect();
        let results = join_all(pools.iter().map(|pool| freeze_pool(&session, pool, &action))).await;

        let (mut output, clock, mut frozen) = (TerminalOutput::default(), read_local_clock(), Vec::new());
        for (pool, result) in pools.iter().zip(&results) {
            match result {
                Ok(()) => {
                    frozen.push(&pool.name);
                    output.write_line(
                        SUCCESS,
                        format_args!(
                            "Froze {} until {} {}.",
                            pool.name,
                            clock.format_time(action.end),
                            clock.get_zone_name()
                        ),
                    )
                }
                Err(failure) => output.write_line(ERROR, format_args!("{} is NOT frozen: {failure}", pool.name)),
            };
        }
        if !frozen.is_empty() {
            // Claims are read after the write, so that no command that started before it is missed.
            let after = session.load_engine(operator_namespace, &[Kind::Claim], &[], None, &mut notes).await;
            let after = after.map_err(|failure| notes.push(format!("nodes are not listed: {failure}"))).ok();
            let claims =
                after.iter().flat_map(|after| frozen.iter().flat_map(|pool| after.cache().list_claims_of(pool)));
            render_unstoppable(output.end_line(), &claims.collect::<Vec<_>>(), &action, &clock);
            output.end_line().write_line(
                PLAIN,
                format_args!(
                    "Recorded for {}. To end it early: disruption-guard release --id {}",
                    action.by, action.id
                ),
            );
        }
        Ok(build_output(output, frozen.len() < pools.len(), notes))
    }
}

async fn freeze_pool(session: &Session, pool: &Pool, action: &ManualAction) -> Result<(), Failure> {
    if pool.is_opted_out() {
        return Err(Failure(format!("it has the label {}=false", names::ENFORCE)));
    }
    let stored = api::pool::write_pool(&session.client, pool, |pool| add_freeze(pool, action), || {}).await;
    let stored = stored.map_err(|error| session.explain_error(&error))?;
    let span = Span::new(action.start, action.end);
    let limits: Vec<_> = stored.list_our_budgets().map(|budget| Limit::from_budget(budget, 0, span)).collect();
    let mut steps = Reason::ALL.into_iter().flat_map(|reason| compute_timeline(&limits, reason, span));
    if stored.manual_actions.freezes.contains(action) && steps.all(|step| step.allowed == Some(0)) {
        Ok(())
    } else {
        Err(Failure(format!(
            "the entry is not on the pool: its list is full at {MAX_BUDGETS} budgets, or admission removed it"
        )))
    }
}

fn render_unstoppable(output: &mut TerminalOutput, claims: &[&Claim], action: &ManualAction, clock: &Clock) {
    let name = |claim: &Claim| claim.node.clone().unwrap_or_else(|| claim.name.clone());
    let (going, staying): (Vec<&Claim>, Vec<_>) = claims.iter().partition(|claim| claim.is_being_removed());
    let expiring =
        staying.iter().filter_map(|claim| Some((claim.expires_at.filter(|at| *at < action.end)?, name(claim))));
    let mut expiring: Vec<_> = expiring.collect();
    expiring.sort();
    let spot_count = staying.iter().filter(|claim| claim.reclaim_notice.is_some()).count();
    let rows = [
        ("already going", join_truncated(going.iter().map(|claim| name(claim)))),
        ("expiry", join_truncated(expiring.iter().map(|(at, node)| format!("{node} at {}", clock.format_time(*at))))),
        ("spot reclaims", if spot_count == 0 { String::new() } else { format_count(spot_count, "spot node") }),
        ("at any time", "node failures and manual deletion".into()),
    ];
    output.write_line(BOLD, "A freeze cannot stop");
    output.write_table(
        rows.into_iter().filter(|(_, which)| !which.is_empty()).map(|(what, which)| (PLAIN, [what.into(), which])),
        usize::MAX,
    );
}
