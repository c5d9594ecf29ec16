//! What a look at the machine finds.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Good,
    /// It limits what can be measured, or adds noise.
    Limited,
    /// This machine does not say.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub status: Status,
    pub finding: String,
    /// The command that mends it.
    pub remedy: Option<String>,
}
