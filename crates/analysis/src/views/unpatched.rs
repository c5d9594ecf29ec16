//! `--view unpatched`: the files and functions that the recorder left alone, and why.

use std::collections::BTreeMap;

use serde::Serialize;
use taillight_recording::FilePatches;

use crate::dataset::Dataset;
use crate::dataset::patterns::Patterns;
use crate::dataset::trust::Trust;

/// A function that was left alone, or a whole file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Row {
    pub file: String,
    /// `None` for a whole file.
    pub name: Option<String>,
    pub reason: String,
}

/// What was patched, over all files.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Patching {
    pub patched: u64,
    /// Functions that were left alone, in files that were not.
    pub unpatched: u64,
    /// The files that were left to samples.
    pub unpatched_files: Vec<Row>,
}

/// The whole view.
pub struct Unpatched {
    /// Whole files first, and then functions by file.
    pub rows: Vec<Row>,
    /// `None` if the recorder tried to patch nothing.
    pub patching: Option<Patching>,
    pub trust: Trust,
}

/// The filter's name selects functions. Whole files are always listed, since one may hold the function.
pub fn unpatched(dataset: &Dataset) -> Unpatched {
    let patching = patching(dataset);
    let pattern = dataset
        .filter
        .name
        .as_deref()
        .map(|glob| Patterns::new([glob]));
    let mut trust = dataset.trust(0);
    let mut rows = patching.clone().unwrap_or_default().unpatched_files;
    for file in files(dataset) {
        for function in &file.unpatched {
            if pattern
                .as_ref()
                .is_none_or(|pattern| pattern.matches(&function.name))
            {
                rows.push(Row {
                    file: file.path.clone(),
                    name: Some(function.name.clone()),
                    reason: function.reason.clone(),
                });
            }
        }
        if file.unlisted > 0 {
            trust.warnings.push(format!(
                "{} more functions of {} were left alone than the recording lists",
                file.unlisted, file.path
            ));
        }
    }
    Unpatched {
        rows,
        patching,
        trust,
    }
}

/// `None` if the recorder tried to patch nothing.
pub(crate) fn patching(dataset: &Dataset) -> Option<Patching> {
    let mut patching: Option<Patching> = None;
    for file in files(dataset) {
        let sums = patching.get_or_insert_default();
        sums.patched = sums.patched.saturating_add(file.patched);
        sums.unpatched = sums.unpatched.saturating_add(file.left_alone());
        if let Some(reason) = &file.refusal {
            sums.unpatched_files.push(Row {
                file: file.path.clone(),
                name: None,
                reason: reason.clone(),
            });
        }
    }
    patching
}

/// Each file once, as the last recording that has it left it.
fn files(dataset: &Dataset) -> impl Iterator<Item = &FilePatches> {
    let all = dataset
        .recordings
        .iter()
        .flat_map(|recording| &recording.definitions().patches);
    BTreeMap::from_iter(all).into_values()
}

#[cfg(test)]
mod tests {
    use taillight_recording::{Definition, UnpatchedFunction};

    use super::*;
    use crate::dataset::filter::Filter;
    use crate::timeline::Timeline;

    #[test]
    fn the_later_definition_of_a_file_holds_and_a_name_finds_a_function_that_never_ran() {
        let file = |path: &str, patched, names: &[&str]| FilePatches {
            path: path.into(),
            patched,
            unpatched: Vec::from_iter(names.iter().map(|&name| UnpatchedFunction {
                name: name.into(),
                reason: "no room".into(),
            })),
            ..FilePatches::default()
        };
        let go = FilePatches {
            refusal: Some("it is Go".into()),
            ..file("/tool", 0, &[])
        };
        let mut timeline = Timeline::default();
        assert!(patching(&timeline.dataset()).is_none());
        for file in [
            file("/app", 1, &["early"]),
            go,
            file("/app", 9, &["tiny", "odd"]),
        ] {
            timeline.definitions.add(Definition::Patches(file));
        }
        let view = unpatched(&timeline.filtered(Filter {
            name: Some("tin*".into()),
            ..Filter::default()
        }));
        let rows = view
            .rows
            .iter()
            .map(|row| (row.file.as_str(), row.name.as_deref()));
        assert_eq!(
            Vec::from_iter(rows),
            [("/tool", None), ("/app", Some("tiny"))]
        );
        let patching = view.patching.unwrap();
        assert_eq!([patching.patched, patching.unpatched], [9, 2]);
    }
}
