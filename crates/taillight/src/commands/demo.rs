//! `taillight demo`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use taillight_builder::links;

const SOURCE: &str = include_str!("demo.c");

/// Compile a small built-in C program, record it and report on it
///
/// It needs a C compiler: cc, or the one that $CC names.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight demo --dir demo")]
pub struct Demo {
    /// Keep the program and its recording here [default: a new temporary folder]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl Demo {
    pub fn run(self) -> Result<ExitCode> {
        let folder = match self.dir {
            Some(folder) => folder,
            None => tempfile::Builder::new()
                .prefix("taillight-demo-")
                .tempdir()
                .context("cannot make a temporary folder")?
                .keep(),
        };
        let source = folder.join("demo.c");
        ensure!(
            !source.exists() || std::fs::read(&source)? == SOURCE.as_bytes(),
            "{} is not the demo's: name another --dir",
            source.display()
        );
        links::create_folder(&folder)
            .and_then(|()| std::fs::write(links::resolve(&source)?, SOURCE))
            .with_context(|| format!("cannot write {}", source.display()))?;

        let compiler = std::env::var("CC")
            .ok()
            .and_then(|words| shlex::split(&words))
            .filter(|words| !words.is_empty());
        let compiler = compiler.unwrap_or_else(|| vec!["cc".into()]);
        let compile: Vec<_> = compiler
            .iter()
            .map(String::as_str)
            .chain(["-O2", "-g", "demo.c", "-o", "demo"])
            .collect();
        let this = std::env::current_exe().context("cannot find the taillight program")?;
        show(&["cd", &folder.to_string_lossy()])?;
        step(&folder, compile[0].as_ref(), &compile)
            .context("the demo needs a C compiler, such as gcc or clang")?;
        step(&folder, &this, &["taillight", "record", "--", "./demo"])?;
        step(&folder, &this, &["taillight", "report"])?;
        Ok(ExitCode::SUCCESS)
    }
}

fn show(words: &[&str]) -> Result<()> {
    Ok(writeln!(
        std::io::stdout(),
        "$ {}",
        taillight_present::printable(&shlex::try_join(words.iter().copied())?)
    )?)
}

/// Prints `words`, and runs `program` with all but the first.
fn step(folder: &Path, program: &Path, words: &[&str]) -> Result<()> {
    show(words)?;
    let status = Command::new(program)
        .args(&words[1..])
        .current_dir(folder)
        .status()
        .with_context(|| format!("cannot run {}", words[0]))?;
    ensure!(status.success(), "{} failed ({status})", words[0]);
    Ok(())
}
