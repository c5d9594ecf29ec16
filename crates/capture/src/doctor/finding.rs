//! The result of one of `taillight doctor`'s checks. The names here are those of its `--json`.

use serde::Serialize;

/// Whether a check found something to mend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Good,
    /// Something limits what can be measured, or adds noise.
    Limited,
    /// This machine does not expose what the check needs.
    Unknown,
}

/// One row of `taillight doctor`.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What was checked, such as "governor".
    pub name: &'static str,
    pub status: Status,
    /// What the check found, as a sentence.
    pub finding: String,
    /// The shell command that lifts the limit, if the status is `Limited`.
    pub remedy: Option<String>,
}

impl Finding {
    pub(super) fn good(name: &'static str, finding: impl Into<String>) -> Self {
        Self {
            name,
            status: Status::Good,
            finding: finding.into(),
            remedy: None,
        }
    }

    pub(super) fn unknown(name: &'static str, finding: impl Into<String>) -> Self {
        Self {
            name,
            status: Status::Unknown,
            finding: finding.into(),
            remedy: None,
        }
    }

    pub(super) fn limited(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            name,
            status: Status::Limited,
            finding: finding.into(),
            remedy: Some(remedy.into()),
        }
    }
}
