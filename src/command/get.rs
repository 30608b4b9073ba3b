use std::io::{Write, stderr, stdout};

use clap::Args;
use serde_json::Value as Json;

use super::ConfigFile;
use crate::sink::{Found, read_row};
use crate::time::format_time;

/// Print one key's row. A key without one has the view's empty row
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet get user user_42 --config shop.toml
  freshet get user_page 'user_42|search' --json --config shop.toml")]
pub struct Get {
    view: String,
    /// The parts of a key of several fields are joined by `|`
    key: String,
    /// Print one JSON object of features, with null for those that are absent
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigFile,
}

impl Get {
    pub async fn run(self) -> anyhow::Result<()> {
        let Found { as_of, features, withheld, withheld_details, is_unserved } =
            read_row(&self.config.load()?, &self.view, &self.key).await?;
        if is_unserved {
            writeln!(
                stderr(),
                "warning: no worker has written this view to the store: check `name`, and see `freshet lag`"
            )?;
        }

        let mut out = stdout().lock();
        let explanation: String = withheld_details.iter().map(|group| format!("{group}\n")).collect();
        if self.json {
            write!(stderr(), "{explanation}")?;
            return Ok(writeln!(out, "{}", Json::Object(features))?);
        }
        match as_of {
            Some(as_of) => writeln!(out, "{} {:?} as of {}", self.view, self.key, format_time(as_of))?,
            None => writeln!(out, "{} {:?} has no row, and so the empty row's values", self.view, self.key)?,
        }
        let width = features.keys().map(String::len).max().unwrap_or(0);
        for (name, value) in features {
            match value {
                Json::Null if withheld.contains(&name) => writeln!(out, "  {name:width$}  withheld")?,
                Json::Null => writeln!(out, "  {name:width$}  absent")?,
                value => writeln!(out, "  {name:width$}  {value}")?,
            }
        }
        Ok(write!(out, "{explanation}")?)
    }
}
