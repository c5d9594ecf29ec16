//! The warnings that importers store in a recording, and that every report on it prints.

use taillight_builder::ImportWriter;

/// Warns that data is missing, which marks the recording as incomplete.
pub fn warn_incomplete(writer: &ImportWriter, text: impl Into<String>) {
    let incomplete = true;
    writer.warn(incomplete, text.into());
}

/// Warns of something that leaves the recording complete.
pub fn warn_harmless(writer: &ImportWriter, text: impl Into<String>) {
    let incomplete = false;
    writer.warn(incomplete, text.into());
}

/// The text of the warning for a `part` of the input, such as "the file", that was read only partly.
pub fn cut_short(part: &str) -> String {
    format!("{part} is cut short or damaged. What is whole was read")
}
