//! The commands that people run. Each loads a cluster or files into an engine, queries it, and renders the result.

mod calendar;
mod check;
mod connection;
mod extras;
mod files;
mod manual_actions;
mod output;
mod source;
mod status;
mod times;
mod what_if;

use std::io::{self, Write};

pub use connection::Connection;
use output::{ERROR, PLAIN, TerminalOutput, WARNING};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Finds what would cause an outage or block drains, and prints each fix
    #[command(after_help = check::EXAMPLES)]
    Check(check::Check),
    /// Draws the week: what each pool allows, for each reason
    #[command(after_help = calendar::EXAMPLES)]
    Calendar(calendar::Calendar),
    /// Shows what is allowed now and why, what blocks which node, and the recent losses
    #[command(after_help = status::EXAMPLES)]
    Status(status::Status),
    /// Predicts which services a loss of nodes would take down
    #[command(after_help = what_if::EXAMPLES)]
    WhatIf(what_if::WhatIf),
    /// Stops Karpenter disrupting pools for a time, even with the operator down
    #[command(after_help = manual_actions::freeze::EXAMPLES)]
    Freeze(manual_actions::freeze::Freeze),
    /// Ends a freeze or a brake's hold, or suspends tenants' windows
    #[command(after_help = manual_actions::release::EXAMPLES)]
    Release(manual_actions::release::Release),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// Why a command could not do its job, in words that say what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

struct CommandOutput {
    output: TerminalOutput,
    code: u8,
    /// For standard error, so that they never spoil JSON.
    notes: Vec<String>,
}

impl Command {
    /// Prints the result, and gives the exit code: 1 when `check` finds an error, and 2 when a command cannot do its job.
    pub async fn run(&self) -> u8 {
        let outcome = match self {
            Self::Check(command) => command.run().await,
            Self::Calendar(command) => command.run().await,
            Self::Status(command) => command.run().await,
            Self::WhatIf(command) => command.run().await,
            Self::Freeze(command) => command.run().await,
            Self::Release(command) => command.run().await,
        };
        let outcome = outcome.and_then(|outcome| match outcome.print() {
            // A reader such as `head` that has seen enough is no failure.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure(format!("cannot print: {error}"))),
            _ => Ok(outcome.code),
        });
        outcome.unwrap_or_else(|failure| {
            let _ = anstream::stderr().write_all(
                TerminalOutput::default().write(ERROR, "error: ").write_line(PLAIN, failure).text().as_bytes(),
            );
            2
        })
    }
}

impl CommandOutput {
    fn print(&self) -> io::Result<()> {
        let mut notes = TerminalOutput::default();
        for note in &self.notes {
            notes.write(WARNING, "note: ").write_line(PLAIN, note);
        }
        anstream::stdout().write_all(self.output.text().as_bytes())?;
        anstream::stderr().write_all(notes.text().as_bytes())
    }
}

/// What a budget allows, in words.
fn format_allowed(allowed: Option<u32>) -> String {
    match allowed {
        None => "unlimited".into(),
        Some(0) => "closed".into(),
        Some(nodes) => format!("{nodes} at once"),
    }
}
