//! The command line: one file for each command.

mod archive;
mod backfill;
mod check;
mod completions;
mod dead_letters;
mod demo;
mod feast;
mod forget;
mod generate;
mod get;
mod import;
mod init;
mod lag;
mod monitor;
mod remove;
mod reprocess;
mod run;
mod sample;
mod schema;
mod verify;
mod withheld;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{self, Plan};
use crate::worker::{Logs, install_logs};

/// Turns a Kafka stream of user behaviour into real-time features for a recommender.
#[derive(Parser)]
#[command(
    name = "freshet",
    version,
    after_help = "\
Examples:
  freshet demo                                   See it work, with nothing to install
  freshet init --topic app_events                Write a first config from a topic's records
  freshet check --config shop.toml               Try a config against the cluster
  freshet run --config shop.toml                 Start a worker
  freshet get user user_42 --config shop.toml    Print one user's features"
)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Init(init::Init),
    Run(run::Run),
    Check(check::Check),
    Get(get::Get),
    Lag(lag::Lag),
    Monitor(monitor::Serve),
    Backfill(backfill::Backfill),
    DeadLetters(dead_letters::DeadLetters),
    Import(import::Import),
    Reprocess(reprocess::Reprocess),
    Archive(archive::Archive),
    Verify(verify::Verify),
    Forget(forget::Forget),
    Remove(remove::Remove),
    Feast(feast::Feast),
    Generate(generate::Generate),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

#[derive(Args)]
struct ConfigFile {
    /// The pipeline's TOML file
    #[arg(long, short, value_name = "FILE", global = true, env = "FRESHET_CONFIG", default_value = "freshet.toml")]
    config: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> anyhow::Result<Plan> {
        let plan = config::load(&self.config)?;
        crate::kafka::check_properties(&plan).map_err(|error| error.context(self.config.display().to_string()))?;
        Ok(plan)
    }
}

#[derive(Args)]
struct Listen {
    /// Serve HTTP here, in place of the config's `listen`
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
}

impl Listen {
    fn or(&self, plan: &Plan) -> SocketAddr {
        self.listen.unwrap_or(plan.listen)
    }
}

impl Arguments {
    pub fn run(self) -> ExitCode {
        crate::decode::avro::allow_any_name();
        let is_service = matches!(
            self.command,
            Command::Run(_) | Command::Monitor(_) | Command::Archive(archive::Archive { once: false, .. })
        );
        install_logs(if is_service { Logs::Full } else { Logs::ErrorsOnly });
        match self.command.run() {
            Ok(()) => return ExitCode::SUCCESS,
            // The reader, such as `head`, has all that it wanted.
            Err(error)
                if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
            {
                return ExitCode::SUCCESS;
            }
            Err(error) if is_service && !io::stderr().is_terminal() => tracing::error!("{}", in_words(&error)),
            Err(error) => drop(writeln!(io::stderr(), "error: {}", in_words(&error))),
        }
        ExitCode::FAILURE
    }
}

/// Some libraries' errors repeat their cause.
fn in_words(error: &anyhow::Error) -> String {
    let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            match self {
                Self::Demo(demo) => demo.run().await,
                Self::Init(init) => init.run().await,
                Self::Run(run) => run.run().await,
                Self::Check(check) => check.run().await,
                Self::Get(get) => get.run().await,
                Self::Lag(lag) => lag.run().await,
                Self::Monitor(monitor) => monitor.run().await,
                Self::Backfill(backfill) => backfill.run().await,
                Self::DeadLetters(letters) => letters.run().await,
                Self::Import(import) => import.run().await,
                Self::Reprocess(reprocess) => reprocess.run().await,
                Self::Archive(archive) => archive.run().await,
                Self::Remove(remove) => remove.run().await,
                Self::Verify(verify) => verify.run().await,
                Self::Forget(forget) => forget.run().await,
                Self::Feast(feast) => feast.run(),
                Self::Generate(generate) => generate.run().await,
                Self::Schema(schema) => schema.run(),
                Self::Completions(completions) => completions.run(),
            }
        });
        // A call that is blocked on a dead server must not hold up the exit.
        runtime.shutdown_background();
        result
    }
}
