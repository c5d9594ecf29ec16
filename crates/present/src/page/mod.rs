//! Writes a report as one HTML file that holds its data, style and script, and fetches nothing.
//!
//! [`view`] and [`compare`] each fill in a `data::Page`. The script, in this crate's `page/` folder,
//! draws it in the browser.

pub mod compare;
mod data;
mod durations;
mod heat;
mod latency;
mod names;
mod tables;
mod timeline;
mod trees;
pub mod view;

use std::io::{self, Write};

/// The contents of files in the `page/` folder.
macro_rules! files {
    ($($name:literal)*) => { [$(include_str!(concat!("../../page/", $name))),*] };
}

/// These are ES modules for the type checker's sake. The page joins them into one script without their
/// imports and exports, so no two may define the same name.
const SCRIPTS: &[&str] = &files!(
    "units.js" "dom.js" "tip.js" "selection.js" "names.js" "search.js" "brush.js" "plot.js" "findings.js" "chosen.js"
    "chain.js" "causes.js" "latency.js" "segments.js" "tracks.js" "painter.js" "readout.js" "timeline.js" "controls.js"
    "branches.js" "flame.js" "tree.js" "sheet.js" "table.js" "histogram.js" "heat.js" "main.js"
);

fn write(out: &mut dyn Write, page: &data::Page) -> io::Result<()> {
    let [skeleton, style] = files!("index.html" "style.css");
    // JSON has `<` only inside strings. With it escaped, no name can close the script element.
    let data = serde_json::to_string(page)?.replace('<', "\\u003c");
    writeln!(
        out,
        "{skeleton}<style>\n{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>"
    )?;
    writeln!(out, "<script type=\"module\">")?;
    for line in SCRIPTS
        .iter()
        .flat_map(|script| script.lines())
        .filter(|line| !line.starts_with("import "))
    {
        writeln!(out, "{}", line.strip_prefix("export ").unwrap_or(line))?;
    }
    writeln!(out, "</script>")
}
