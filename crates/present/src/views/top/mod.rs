//! The text and the JSON of `taillight top`. The command itself lays the lines of text out on the terminal.
//!
//! Every line has been through [`printable`](crate::printable).

mod details;
mod json;
mod panels;
mod status;

use std::io;

use serde::Serialize;

pub use self::details::details;
pub use self::json::print_json;
pub use self::panels::{Panel, PanelKind, panel};
pub use self::status::{header, notes, notes_page};
use crate::screen::{Format, Screen};

/// What the `top` process itself takes.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    /// Its CPU time since the last interval, as a share of one core.
    pub cpu_share: f64,
    /// Its resident memory.
    pub memory_bytes: Option<u64>,
}

/// The lines that `print` writes to a screen of `width` columns.
fn lines(width: usize, print: impl FnOnce(&mut Screen) -> io::Result<()>) -> Vec<String> {
    let mut text = Vec::new();
    let mut screen = Screen {
        out: &mut text,
        format: Format::Text,
        width: Some(width),
        colour: false,
    };
    print(&mut screen).expect("writing to memory does not fail");
    Vec::from_iter(String::from_utf8_lossy(&text).lines().map(String::from))
}
