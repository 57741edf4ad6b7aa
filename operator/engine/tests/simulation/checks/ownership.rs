//! Rule 1: only tighten, and only touch what is ours.
//!
//! Karpenter applies the smallest active budget, so a list that keeps every entry of the user's is never looser.

use super::{Check, Reporter, Subject};

pub fn check_state(subject: Subject, reporter: &mut Reporter) {
    let api = &subject.cluster.api;
    for (key, declared) in &subject.users.budgets {
        let pool = api.pools.get(key).unwrap();
        if !pool.list_user_budgets().eq(declared) {
            reporter.fail(Check::UserBudgetsAreKept, format!("the user's budgets of pool {key} have changed"));
        }
        // The CRD would fill in omitted reasons, and an empty list matches nothing.
        if pool.entries.iter().any(|entry| entry.is_ours() && entry.budget.reasons.as_ref().is_none_or(Vec::is_empty)) {
            reporter.fail(Check::EntriesListReasons, format!("an entry of ours on pool {key} lists no reasons"));
        }
    }
    for (key, declared) in &subject.users.pdbs {
        if api.pdbs.get(key).is_none_or(|pdb| pdb.terms.bound != Ok(*declared)) {
            reporter.fail(Check::UserPdbsAreKept, format!("the user's PDB {key} is no longer {declared:?}"));
        }
    }
    for pdb in api.pdbs.iter().filter(|pdb| subject.is_healthy(&pdb.key.namespace)) {
        let guard = api.find_guard(&pdb.key.namespace);
        if !pdb.is_ours() && pdb.terms.guard.is_some() {
            let message = format!("the user's PDB {} would be deleted with the guard", pdb.key);
            reporter.fail_if_persistent(Check::TakenOverPdbsAreDisowned, message);
        }
        if pdb.is_ours() && !guard.is_some_and(|guard| guard.spec.is_enforcing && guard.spec.has_pdbs) {
            reporter.fail_if_persistent(Check::UnrequestedPdbsAreRemoved, format!("no guard asks for PDB {}", pdb.key));
        }
    }
}
