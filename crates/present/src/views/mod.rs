//! One file for each view of `taillight report`, and for each other command that prints figures.

pub mod calls;
pub mod compare;
pub mod counters;
pub mod events;
pub mod histogram;
pub mod load;
pub mod offload;
pub mod ranks;
pub mod requests;
pub mod samples;
pub mod summary;
pub mod syscalls;
pub mod threads;
pub mod tree;
pub mod why;

pub(crate) const RANGE_NOTE: &str = "A range runs from the time without the hooks' cost to the time as recorded. The truth lies in it.";

/// A figure, or a dash where it was not measured.
fn measured<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

/// The words of a command, quoted for a shell.
fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new()
        .allow_nul(true)
        .join(words)
        .unwrap_or_default()
}

/// A command on the same recordings, which `files` names as words.
fn command(name: &str, files: &[String], flags: &[&str]) -> String {
    shell_words(
        ["taillight", name]
            .into_iter()
            .chain(files.iter().map(String::as_str))
            .chain(flags.iter().copied()),
    )
}

fn next(screen: &mut crate::Screen, commands: &[String]) -> std::io::Result<()> {
    if !commands.is_empty() {
        screen.section("Next")?;
    }
    commands
        .iter()
        .try_for_each(|command| screen.line(&format!("  {command}")))
}

fn left_out(screen: &mut crate::Screen, rows: usize) -> std::io::Result<()> {
    match rows {
        0 => Ok(()),
        _ => screen.note(&format!(
            "  {} left out. --top sets how many are shown.",
            crate::units::counted(rows as u64, "row is", "rows are")
        )),
    }
}
