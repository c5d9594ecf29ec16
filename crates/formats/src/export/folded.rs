//! Exports a call tree as folded stacks, the input of flame graphs: one stack a line, as
//! `outer;inner 12`.

use std::io::{self, Write};

use taillight_analysis::tree::Tree;

/// The number after a stack is its count of samples if all samples have the same weight. Otherwise it is the
/// stack's self time in nanoseconds, or in a tree without times the sum of its samples' periods.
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
