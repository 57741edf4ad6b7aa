//! Converts limits to budget entries. Each entry is marked as ours and lists its reasons, and each zero entry expires.

use std::{collections::BTreeMap, sync::Arc};

use disruption_guard_crds::{reason::Reasons, status::LimitedBy};
use jiff::{SignedDuration, tz::TimeZone};

use super::Limit;
use crate::{
    cache::Pool,
    storage::{Budget, MAX_BUDGETS, ManualAction, ManualActions, Name},
    time::{ClosedSpans, DAY, MINUTE, Span, Spans, Timestamp, floor},
};

/// A dated schedule fires every year, so a much longer entry would close the pool permanently if the operator stopped.
const MAX_ENTRY_DURATION: SignedDuration = SignedDuration::from_hours(24 * 180);

/// Entries that start before this time are written. It advances once a day, and is always at least seven days ahead.
fn get_write_horizon(now: Timestamp) -> Timestamp {
    floor(now, DAY) + DAY * 8
}

/// The entries that a pool should carry.
#[derive(Clone, Debug, PartialEq)]
pub struct Entries {
    pub budgets: Vec<Budget>,
    /// `budgets` includes every entry that starts before this time. It is not after `now` if an active entry does not
    /// fit.
    pub complete_until: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// `None` for the cap, which therefore sorts first.
    span: Option<Span>,
    allowed: u32,
    reasons: Reasons,
}

/// The limits that a pool's entries should impose.
#[derive(Clone, Debug, Default)]
pub struct DesiredLimits {
    pub limits: Vec<Limit>,
    /// The windows among them, by the namespace of each guard.
    pub windows_by_namespace: BTreeMap<Name, Vec<Arc<ClosedSpans>>>,
}

/// A write of our entries and the manual actions to one pool.
#[derive(Clone, Debug)]
pub struct BudgetPatch {
    /// The state from which the write was planned.
    pub pool: Pool,
    pub desired: DesiredLimits,
    pub manual_actions: ManualActions,
    /// A loss has just been charged, so bulk writes should yield to this one.
    pub has_new_loss: bool,
}

impl BudgetPatch {
    /// What to write to `stored`, a newer state of the pool. `None` if an input of the plan has changed, in which case
    /// the watch brings a new plan.
    pub fn refit_entries(&self, stored: &Pool, now: Timestamp) -> Option<(Vec<Budget>, ManualActions)> {
        let is_valid = (stored.uid, &stored.manual_actions, &stored.labels)
            == (self.pool.uid, &self.pool.manual_actions, &self.pool.labels);
        is_valid.then(|| (self.desired.fit_budget_entries(stored, now).budgets, self.manual_actions.clone()))
    }

    /// True if it closes the pool in response to a new loss.
    pub fn is_closing(&self) -> bool {
        let is_brake = |limit: &Limit| matches!(limit.source, LimitedBy::Pacing | LimitedBy::Hold);
        self.has_new_loss && self.desired.limits.iter().any(|limit| limit.allowed == 0 && is_brake(limit))
    }
}

impl DesiredLimits {
    pub fn from_freezes(freezes: &[ManualAction]) -> Self {
        Self { limits: freezes.iter().map(build_freeze_limit).collect(), ..Self::default() }
    }

    /// Returns as many entries as fit beside the user's in `pool`: the earliest first, round-robin across namespaces.
    pub fn fit_budget_entries(&self, pool: &Pool, now: Timestamp) -> Entries {
        let get_start = |entry: &Entry| entry.span.map_or(now, |span| span.start.max(now));
        let mut entries = merge_limits(&self.limits, now);
        entries.sort_by_key(|entry| (get_start(entry), entry.allowed, *entry));
        let capacity = MAX_BUDGETS.saturating_sub(pool.list_user_budgets().count());
        if entries.len() > capacity && self.windows_by_namespace.len() > 1 {
            let mut ranked: Vec<_> = self.rank_entries(&entries, now).into_iter().zip(entries).collect();
            ranked.sort_by_key(|(rank, _)| *rank);
            entries = ranked.into_iter().map(|(_, entry)| entry).collect();
        }
        let omitted = entries.split_off(capacity.min(entries.len()));
        let complete_until = omitted.iter().map(get_start).min().unwrap_or(get_write_horizon(now));
        // The written order does not depend on the time, so an entry that comes into effect causes no write.
        entries.sort();
        Entries { budgets: entries.iter().map(|entry| entry.to_budget(now)).collect(), complete_until }
    }

    /// Gives the nth future entry of each namespace's windows the rank n, and every other entry the rank 0.
    fn rank_entries(&self, entries: &[Entry], now: Timestamp) -> Vec<usize> {
        let mut ranks = vec![None; entries.len()];
        for windows in self.windows_by_namespace.values() {
            let closed: Spans = windows.iter().flat_map(|closed| closed.list_after(now)).collect();
            let is_own = |span: Span| {
                now < span.start && closed.list_after(span.start).next().is_some_and(|own| own.start < span.end)
            };
            let own = entries
                .iter()
                .zip(&mut ranks)
                .filter(|(entry, _)| entry.allowed == 0 && entry.span.is_some_and(is_own));
            for (position, (_, rank)) in (1..).zip(own) {
                *rank = Some(rank.map_or(position, |rank: usize| rank.min(position)));
            }
        }
        ranks.into_iter().map(Option::unwrap_or_default).collect()
    }
}

fn merge_limits(limits: &[Limit], now: Timestamp) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut caps = BTreeMap::<Reasons, u32>::new();
    let mut dated = BTreeMap::<_, Vec<Span>>::new();
    for Limit { source, allowed, reasons, during } in limits {
        let (allowed, reasons) = (*allowed, *reasons);
        let Some(during) = during else {
            caps.entry(reasons).and_modify(|cap| *cap = allowed.min(*cap)).or_insert(allowed);
            continue;
        };
        let spans = during.list_after(now).map(Span::round_to_minutes);
        if *source == LimitedBy::Freeze {
            // A freeze has its own entry, so that `release` can remove it while the operator is down.
            entries.extend(spans.map(|span| Entry { span: Some(span), allowed, reasons }));
        } else {
            for span in spans {
                for reason in reasons.iter() {
                    dated.entry((allowed, reason)).or_default().push(span);
                }
            }
        }
    }
    let mut shared = BTreeMap::<_, Reasons>::new();
    for ((allowed, reason), spans) in dated {
        for span in spans.into_iter().collect::<Spans>().iter().take_while(|span| span.start < get_write_horizon(now)) {
            let reasons = shared.entry((span, allowed)).or_default();
            *reasons = reasons.with(reason);
        }
    }
    entries.extend(shared.into_iter().map(|((span, allowed), reasons)| Entry { span: Some(span), allowed, reasons }));

    entries.extend(caps.into_iter().map(|(reasons, allowed)| Entry { span: None, allowed, reasons }));
    entries
}

impl Entry {
    fn to_budget(self, now: Timestamp) -> Budget {
        let span = self.span.map(|Span { start, end }| {
            let start = if start < now - MAX_ENTRY_DURATION / 2 { floor(now, DAY) - DAY } else { start };
            Span::new(start, end.min(start + MAX_ENTRY_DURATION))
        });
        Budget {
            nodes: format!("00{}", self.allowed),
            reasons: Some(self.reasons.iter().map(|reason| reason.name().into()).collect()),
            schedule: span.map(|span| TimeZone::UTC.to_datetime(*span.start).strftime("%-M %-H %-d %-m *").to_string()),
            duration: span.map(|span| format!("{}m", span.length().as_mins())),
            other: serde_json::Map::new(),
        }
    }
}

/// Starts the span one minute before `start`, in case Karpenter's clock is behind the operator's.
pub fn backdate_span(start: Timestamp, end: Timestamp) -> Span {
    Span::new(start - MINUTE, end)
}

pub fn build_freeze_limit(action: &ManualAction) -> Limit {
    Limit::dated(LimitedBy::Freeze, 0, Reasons::ALL, backdate_span(action.start, action.end))
}

/// Our entries on `pool` other than those of its recorded freezes, ended or not.
pub fn list_policy_entries(pool: &Pool) -> Vec<Budget> {
    let mut entries: Vec<_> = pool.list_our_budgets().cloned().collect();
    for freeze in &pool.manual_actions.freezes {
        for written in merge_limits(&[build_freeze_limit(freeze)], freeze.start) {
            if let Some(index) = entries.iter().position(|entry| *entry == written.to_budget(freeze.start)) {
                entries.remove(index);
            }
        }
    }
    entries
}

/// What [`list_policy_entries`] impose from `now` on. Adding these to a plan keeps it from loosening the pool.
pub fn list_stored_limits(pool: &Pool, now: Timestamp) -> Vec<Limit> {
    let range = Span::new(now, get_write_horizon(now));
    list_policy_entries(pool).iter().map(|entry| Limit::from_budget(entry, 0, range)).collect()
}

/// Our entries on `pool` once its freezes are those of `manual_actions`. It needs no guards. Entries that have ended
/// are left out, because a dated schedule would fire again next year.
pub fn replace_freeze_entries(pool: &Pool, manual_actions: &ManualActions, now: Timestamp) -> Vec<Budget> {
    let is_pending = |limit: &Limit| limit.during.as_ref().is_none_or(|during| during.list_after(now).next().is_some());
    let others = list_policy_entries(pool).into_iter().zip(list_stored_limits(pool, now));
    let others = others.filter(|(_, limit)| is_pending(limit)).map(|(entry, _)| entry);
    let freezes = DesiredLimits::from_freezes(&manual_actions.freezes).fit_budget_entries(pool, now).budgets;
    freezes.into_iter().chain(others).take(MAX_BUDGETS.saturating_sub(pool.list_user_budgets().count())).collect()
}
