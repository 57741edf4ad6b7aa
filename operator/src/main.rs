//! The `disruption-guard` binary.

use std::{error::Error, io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use disruption_guard::{api, cli, run, uninstall};
use disruption_guard_engine::{policy::cleanup::CleanupScope, storage::names::PRODUCT};
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(name = PRODUCT, version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Cli(cli::Command),
    /// Runs the operator
    #[command(after_help = "Example:\n  disruption-guard run --log-format text --webhook-url https://127.0.0.1:9443")]
    Run {
        #[command(flatten)]
        options: run::Options,
        /// How to write logs. `RUST_LOG` sets their level
        #[arg(long, value_enum, default_value_t = LogFormat::Json)]
        log_format: LogFormat,
    },
    /// Stops the operator and removes everything that it has written
    #[command(after_help = "Example:\n  disruption-guard uninstall --context staging")]
    Uninstall {
        /// The operator's namespace
        #[arg(long, short, default_value = PRODUCT)]
        namespace: String,
        /// Remove only what enforces, and keep the operator, its ledgers and freezes, for a switch to observeOnly
        #[arg(long)]
        observe_only: bool,
        #[command(flatten)]
        connection: cli::Connection,
    },
    /// Prints the script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(disruption-guard completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Json,
    Text,
}

// The allocator keeps a heap for each thread, and what one has freed is of no use to another. One worker is also
// enough: every call of the engine waits for the one that is under way.
#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    execute(Arguments::parse().command).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

async fn execute(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    let build_logger = |default_filter: &str| {
        let filter = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_else(|_| default_filter.into());
        // kube logs response bodies, and no object's content may reach a log at any level.
        let filter = EnvFilter::new(format!("{filter},kube_client=off,kube_runtime=off"));
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(false)
    };
    match command {
        Command::Cli(command) => {
            build_logger("disruption_guard=warn").without_time().with_target(false).init();
            return Ok(command.run().await.into());
        }
        Command::Run { options, log_format } => {
            match log_format {
                LogFormat::Json => build_logger("info").json().flatten_event(true).init(),
                LogFormat::Text => build_logger("info").init(),
            }
            run::run(api::Client::new(kube::Config::infer().await?)?, options).await?;
        }
        Command::Uninstall { namespace, observe_only, connection } => {
            let session = connection.open_session().await?;
            let scope = if observe_only { CleanupScope::Enforcement } else { CleanupScope::Uninstall };
            let summary = uninstall::uninstall(&session.client, &namespace, scope)
                .await
                .map_err(|error| session.explain_error(&error))?;
            let remainder = match summary.forbidden_count {
                0 if observe_only => "nothing of ours enforces".into(),
                0 => "nothing of ours is left".into(),
                count => format!("{count} remain that this account may not write, so run it again as an administrator"),
            };
            println!("Removed or restored {} objects; {remainder}.", summary.changed_count);
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), PRODUCT, &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
