//! One HTML file that holds its data, style and script, and fetches nothing.

pub mod compare;
mod data;
mod tables;
pub mod view;

use std::io::{self, Write};

macro_rules! files {
    ($($name:literal)*) => { [$(include_str!(concat!("../../page/", $name))),*] };
}

/// Modules for the type checker, and one script in the page, so no two define one name.
const SCRIPTS: &[&str] = &files!(
    "units.js" "dom.js" "brush.js" "plot.js" "findings.js" "latency.js" "tracks.js" "timeline.js" "branches.js"
    "flame.js" "tree.js" "table.js" "histogram.js" "heat.js" "main.js"
);

fn write(out: &mut dyn Write, page: &data::Page) -> io::Result<()> {
    let [frame, style] = files!("index.html" "style.css");
    // In JSON the sign occurs only in strings. Without it, no text can end the element.
    let data = serde_json::to_string(page)?.replace('<', "\\u003c");
    writeln!(
        out,
        "{frame}<style>\n{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>"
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
