//! `status`: one page that says what is happening, why, and what to type next.

pub mod model;
pub mod render;

use std::{
    io::{IsTerminal, Write},
    time::{Duration, Instant},
};

use disruption_guard_engine::cache::Kind;
use jiff::tz::TimeZone;
use model::StatusOutput;

use super::{
    CommandOutput, Failure, Format,
    extras::VERDICT_EXTRAS,
    output::{Clock, ERROR, TerminalOutput},
    source::{Input, InputSpec, Source},
    times,
};

pub const EXAMPLES: &str = "\
Examples:
  disruption-guard status
  disruption-guard status -n shop                 the pools that this namespace runs on
  disruption-guard status --watch                 follow a drain or a drill";

const INPUT_SPEC: InputSpec =
    InputSpec { kinds: &Kind::ALL, extras: &VERDICT_EXTRAS, is_namespace_scoped: false, ignores_placement: false };
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Status {
    #[command(flatten)]
    source: Source,
    /// Show it again whenever it changes, until interrupted
    #[arg(short, long, conflicts_with = "files")]
    watch: bool,
    /// The zone of the times [default: that of the guards' windows, or this machine's]
    #[arg(long, value_name = "ZONE", value_parser = times::parse_zone)]
    time_zone: Option<TimeZone>,
}

impl Status {
    pub(super) async fn run(&self) -> Result<CommandOutput, Failure> {
        if self.watch {
            return self.watch_status().await;
        }
        let input = self.source.read_input(INPUT_SPEC).await?;
        let output = self.render(&input, &StatusOutput::new(&input, &self.source));
        Ok(CommandOutput { output, code: 0, notes: input.into_notes() })
    }

    fn render(&self, input: &Input, status: &StatusOutput) -> TerminalOutput {
        let zone = times::choose_zone(self.time_zone.as_ref(), input.engine.cache());
        match self.source.output {
            Format::Json => TerminalOutput::from_json(status, self.watch),
            Format::Table => render::render(status, &Clock { zone, now: status.time }),
        }
    }

    /// An API server that is away for a while, as in an upgrade, does not end the watch.
    async fn watch_status(&self) -> Result<CommandOutput, Failure> {
        let session = self.source.open_session().await?;
        let is_interactive = std::io::stdout().is_terminal() && self.source.output == Format::Table;
        let mut last: Option<StatusOutput> = None;
        loop {
            let started = Instant::now();
            match self.source.read_cluster(&session, INPUT_SPEC).await {
                Ok(input) => {
                    let status = StatusOutput::new(&input, &self.source);
                    if is_interactive || last.is_none_or(|last| StatusOutput { time: status.time, ..last } != status) {
                        if is_interactive {
                            let _ = std::io::stdout().write_all(b"\x1b[H\x1b[2J");
                        }
                        let outcome =
                            CommandOutput { output: self.render(&input, &status), code: 0, notes: input.notes };
                        if outcome.print().is_err() {
                            return Ok(CommandOutput { output: TerminalOutput::default(), code: 0, notes: Vec::new() });
                        }
                    }
                    last = Some(status);
                }
                Err(failure) if last.is_none() => return Err(failure),
                Err(failure) => {
                    drop(
                        anstream::stderr()
                            .write_all(TerminalOutput::default().write_line(ERROR, failure).text().as_bytes()),
                    );
                }
            }
            // On a large cluster, a watcher must not keep the API server busy.
            tokio::time::sleep(REFRESH_INTERVAL.max(started.elapsed() * 4)).await;
        }
    }
}
