//! The threads that `taillight top` runs beside the recorder.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `analyser` | Takes each second from the recorder's feed, analyses it, and saves recordings |
//! | `lookback` | Chooses how many earlier events are read with each second |
//! | `usage` | Measures this process's CPU time and memory |
//! | `terminal` | Owns the terminal, and reads keys |
//! | `dashboard` | Lays out and draws the panels, and tracks the chosen row |
//! | `command_output` | Keeps a launched command's output off the screen and out of the JSON |

pub mod analyser;
pub mod command_output;
mod dashboard;
mod lookback;
pub mod terminal;
mod usage;
