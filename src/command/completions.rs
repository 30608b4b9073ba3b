use std::io::{Write, stdout};

use clap::{Args, CommandFactory};
use clap_complete::Shell;

/// Print a shell's completions for these commands
#[derive(Args)]
#[command(after_help = "\
Examples:
  freshet completions bash > ~/.local/share/bash-completion/completions/freshet
  freshet completions fish > ~/.config/fish/completions/freshet.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // The library panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Arguments::command(), "freshet", &mut script);
        Ok(stdout().write_all(&script)?)
    }
}
