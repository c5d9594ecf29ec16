//! Reads all that Taillight reads of an ELF file, besides its code: names, lines, unwind rules and parameters.

use std::io::{self, Write};
use std::path::Path;

use taillight_symbols::unwind::Table;
use taillight_symbols::{Binary, Lines, Search};

const MOST_FUNCTIONS: usize = 64;
const VALUES: [&str; 4] = ["ret", "arg1", "verb/s", "request->header.id"];

pub fn read(bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let search = Search {
        root: Path::new("/"),
        path: file.path(),
    };
    let Ok(binary) = Binary::open(file.path(), search, &[]) else {
        return Ok(());
    };
    let lines = Lines::load(&binary);
    let rules = Table::load(&binary);
    for (address, name) in binary.functions().take(MOST_FUNCTIONS) {
        binary.folded_into(address, &name);
        binary.variable_at(address);
        if let Some(lines) = &lines {
            lines.find(address);
            lines.inlined(address);
        }
        if let Some(rules) = &rules {
            rules.rule(address);
        }
        for what in VALUES {
            let _ = binary.locate_value(address, &what.parse().expect("it is a value's name"));
        }
    }
    Ok(())
}
