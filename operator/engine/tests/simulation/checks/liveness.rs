//! Rule 2: never wedge a cluster.
//!
//! The operator can die after any write, so what it has stored must expire by itself at every instant.

use super::{Check, Reporter, Subject};
use crate::{
    api::MAX_HOLD_DURATION,
    clock::{HOUR, MINUTE, Seconds},
};

/// Longer than any hold with its reopening, and than any blackout of the script.
const MAX_CLOSED_DURATION: Seconds = 4 * MAX_HOLD_DURATION;

pub fn check_state(subject: Subject, reporter: &mut Reporter) {
    let (now, api) = (subject.cluster.now(), &subject.cluster.api);
    // Every history has its last action within the first hour.
    let is_idle = now > HOUR;
    for pool in api.pools.iter() {
        for entry in pool.entries.iter().filter(|entry| entry.is_our_zero()) {
            if entry.span.is_none_or(|(_, end)| end > now + MAX_CLOSED_DURATION) {
                let message = format!("a zero budget of pool {} is active in {:?}", pool.key, entry.span);
                reporter.fail(Check::ZeroBudgetsExpire, message);
            }
            // A dated schedule that has ended fires again next year.
            if is_idle {
                reporter.fail_if_persistent(Check::PoolsReopen, format!("idle pool {} has a zero budget", pool.key));
            }
        }
    }
    for pod in api.pods.iter().filter(|pod| pod.is_detached() && pod.get_do_not_disrupt_end() > now + MINUTE) {
        let message = format!("the do-not-disrupt of detached pod {} lasts for more than a minute", pod.key);
        reporter.fail(Check::SurgeTtlsExpire, message);
    }
}

/// With no outage and no blocking PDB of a user's, every drain and every surge must end, and the writes must stop.
pub fn report_unfinished_work(work: &str, reporter: &mut Reporter) {
    reporter.fail(Check::DrainsFinish, format!("the cluster does not converge: {work}"));
}
