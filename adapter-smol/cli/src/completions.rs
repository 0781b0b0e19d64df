//! `waku completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::Program;
use crate::output::unless_reader_left;

/// Print a script that completes `waku` in a shell, as in: source <(waku completions bash)
#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Program::command(), "waku", &mut script);
        unless_reader_left(std::io::stdout().write_all(&script).map_err(Into::into))
    }
}
