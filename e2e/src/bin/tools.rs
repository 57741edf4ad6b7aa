//! Builds the Go programs that the scenarios need. Given a module, prints the path of its program instead.

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(about = "Builds the Go programs pinned under e2e/tools")]
struct Arguments {
    /// Build only this directory of e2e/tools, and print the path of one of its programs
    module: Option<String>,
    /// Which program; by default, the one named after the directory
    program: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { module, program } = Arguments::parse();
    match module.clone().zip(program.or(module)) {
        Some((module, program)) => println!("{}", disruption_guard_e2e::tool(&module, &program).await?.display()),
        None => disruption_guard_e2e::build_tools().await?,
    }
    Ok(())
}
