//! Exports a call tree as folded stacks, the input of flame graphs: one stack a line, as
//! `outer;inner 12`.

use std::io::{self, Write};

use taillight_analysis::tree::Tree;

/// The number after a stack is its samples, or in a tree of calls or of wall time its nanoseconds of self time.
pub fn export(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    tree.walk(|row| {
        let count = if tree.is_of_samples && !tree.is_of_wall_time {
            row.own_count
        } else {
            row.self_ns.unwrap_or(0)
        };
        if count == 0 {
            return Ok(());
        }
        let names: Vec<_> = row
            .path
            .iter()
            .map(|name| without_separators(name))
            .collect();
        writeln!(out, "{} {count}", names.join(";"))
    })
}

/// The format has no escapes, so characters that would end a frame or a line are replaced.
fn without_separators(name: &str) -> String {
    name.replace(';', ":").replace(char::is_control, " ")
}
