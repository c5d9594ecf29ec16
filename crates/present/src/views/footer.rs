//! The lines that end several views: how many rows were left out, and which commands to run next.

use std::io;

use crate::screen::Screen;
use crate::units::counted;

/// The first `top` rows, or all of them without `--top`.
pub fn top_rows<T>(rows: &[T], top: Option<usize>) -> &[T] {
    &rows[..rows.len().min(top.unwrap_or(usize::MAX))]
}

/// Says how many rows `--top` has hidden, if any.
pub fn print_left_out(screen: &mut Screen, rows: usize) -> io::Result<()> {
    if rows == 0 {
        return Ok(());
    }
    let rows = counted(rows as u64, "row is", "rows are");
    screen.note(&format!(
        "  {rows} left out. --top sets how many are shown."
    ))
}

/// Joins `words` into a command line, quoted for a shell.
pub fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new()
        .allow_nul(true)
        .join(words)
        .unwrap_or_default()
}

/// The command line `taillight SUBCOMMAND FILES FLAGS`.
pub fn command(subcommand: &str, files: &[String], flags: &[&str]) -> String {
    let mut words = vec!["taillight", subcommand];
    words.extend(files.iter().map(String::as_str));
    words.extend(flags);
    shell_words(words)
}

/// Prints the section that suggests `commands`, if there are any.
pub fn print_next(screen: &mut Screen, commands: &[String]) -> io::Result<()> {
    if !commands.is_empty() {
        screen.section("Next")?;
    }
    screen.indented_lines(commands)
}
