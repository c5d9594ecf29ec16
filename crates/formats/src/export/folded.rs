//! Exports a call tree as folded stacks, the input of flame graphs: one stack a line, as
//! `outer;inner 12`.

use std::io::{self, Write};

use taillight_analysis::tree::Tree;

/// The number after a stack is its samples, or where their periods differ the sum of those. In a tree of calls
/// or of wall time, it is nanoseconds of self time.
pub fn export(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    tree.walk(|row| {
        let count = match tree.has_equal_weights {
            true => row.own_count,
            false => row.self_ns.unwrap_or(row.own_weight),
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
