use std::io::{Write, stdout};

use clap::Args;

/// Print the config's JSON Schema, with which an editor completes and checks its keys
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet schema > freshet.schema.json    Then start the config with the line `#:schema ./freshet.schema.json`")]
pub struct Schema;

impl Schema {
    pub fn run(self) -> anyhow::Result<()> {
        Ok(writeln!(stdout(), "{:#}", crate::config::schema())?)
    }
}
