//! `taillight documents`, which `scripts/package` uses.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

/// Write the man pages and shell completions
#[derive(clap::Args)]
pub struct Documents {
    /// A `share` folder
    share: PathBuf,
}

impl Documents {
    pub fn run(self, mut command: clap::Command) -> Result<ExitCode> {
        let folder =
            |name| fs::create_dir_all(self.share.join(name)).map(|()| self.share.join(name));
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        for (shell, place, name) in [
            (Shell::Bash, "bash-completion/completions", "taillight"),
            (Shell::Fish, "fish/vendor_completions.d", "taillight.fish"),
            (Shell::Zsh, "zsh/vendor-completions", "_taillight"),
        ] {
            clap_complete::generate(
                shell,
                &mut command,
                "taillight",
                &mut fs::File::create(folder(place)?.join(name))?,
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}
