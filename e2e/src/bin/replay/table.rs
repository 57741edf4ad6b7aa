//! An incident's Markdown table. In the docs it stands between two comments, and nothing outside them is touched.

use std::path::Path;

use anyhow::{Context, Result};
use disruption_guard_e2e::incidents::{Incident, Outcome};

pub fn render_markdown(outcomes: &[Outcome]) -> String {
    let Some(first) = outcomes.first() else { return String::new() };
    let row = |title: &str, cells: Vec<String>| format!("| {title} | {} |\n", cells.join(" | "));
    let headings: Vec<_> = first.cells().into_iter().map(|(heading, _)| heading).collect();
    let mut table = row("Arm", headings.clone()) + "|---|" + &"--:|".repeat(headings.len()) + "\n";
    for outcome in outcomes {
        table += &row(outcome.arm.title(), outcome.cells().into_iter().map(|(_, cell)| cell).collect());
    }
    table
}

pub fn write_into(page: &Path, incident: Incident, table: &str) -> Result<()> {
    let (open, close) = (format!("<!-- replay {} -->\n", incident.name()), "<!-- end -->");
    let text = std::fs::read_to_string(page).with_context(|| format!("reading {}", page.display()))?;
    let missing = || format!("{} has no table marker: add {open}{close}", page.display());
    let (before, rest) = text.split_once(&open).with_context(missing)?;
    let (_, after) = rest.split_once(close).with_context(missing)?;
    Ok(std::fs::write(page, format!("{before}{open}{table}{close}{after}"))?)
}
