//! Reads the ranks of a parallel job, on all cores, into one recording.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Seek};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use taillight_analysis::ranks::ranges;
use taillight_recording::{End, EventSource, Merger, Warning};

use crate::folder::number_in;
use crate::{Error, detect, pflw, refuse};

const MOST_RANKS: u32 = 1 << 24;
const MOST_WARNINGS: usize = 20;

/// What is kept of some ranks once their events are merged.
#[derive(Default)]
struct Read {
    ranks: Vec<u32>,
    /// The ranks whose files could not be used, and why.
    failures: Vec<(Option<u32>, String)>,
    warnings: Vec<Warning>,
    end: Option<End>,
    is_shifted: bool,
}

fn failure(path: &Path, why: impl std::fmt::Display) -> (Option<u32>, String) {
    (
        number_in(path),
        format!("{} is left out: {why}", path.display()),
    )
}

fn warnings(all: &[Read], count: Option<u32>, is_whole: bool) -> Vec<Warning> {
    let seen: BTreeSet<u32> = all
        .iter()
        .flat_map(|it| {
            it.ranks
                .iter()
                .copied()
                .chain(it.failures.iter().filter_map(|it| it.0))
        })
        .collect();
    let count = count.or(seen.last().copied()).unwrap_or(0).min(MOST_RANKS);
    let missing: Vec<_> = (0..count)
        .filter(|rank| is_whole && !seen.contains(rank))
        .collect();
    let named = |ranks: &[u32]| {
        format!(
            "rank{} {}",
            if ranks.len() > 1 { "s" } else { "" },
            ranges(ranks)
        )
    };
    let mut texts = Vec::from_iter(
        (!missing.is_empty()).then(|| (true, format!("missing: {}", named(&missing)))),
    );
    texts.extend(
        all.iter()
            .flat_map(|it| &it.failures)
            .map(|it| (true, it.1.clone())),
    );
    let mut shared = BTreeMap::<_, Vec<u32>>::new();
    all.iter().for_each(|read| {
        read.warnings.iter().for_each(|it| {
            shared
                .entry((!it.incomplete, &it.text))
                .or_default()
                .extend(&read.ranks)
        })
    });
    texts.extend(shared.into_iter().map(|((is_harmless, text), ranks)| {
        (
            !is_harmless,
            if ranks.len() == seen.len() {
                text.clone()
            } else {
                format!("{}: {text}", named(&ranks))
            },
        )
    }));
    let rest = texts.split_off(texts.len().min(MOST_WARNINGS));
    texts.extend((!rest.is_empty()).then(|| {
        (
            rest.iter().any(|it| it.0),
            format!(
                "and {} more. A report on a rank's own file shows its warnings",
                rest.len()
            ),
        )
    }));
    texts.extend(all.iter().any(|it| it.is_shifted).then(|| (false, "the ranks ran on several hosts, whose clocks differ. A rank's times are its own, and say nothing of which came first".into())));
    texts
        .into_iter()
        .map(|(incomplete, text)| Warning { text, incomplete })
        .collect()
}

/// `is_whole` says that every rank should be among `paths`. Flight recordings stay apart.
pub fn open(
    paths: &[PathBuf],
    folders: &[PathBuf],
    is_whole: bool,
) -> Result<Vec<EventSource>, Error> {
    let (profiles, recordings): (Vec<_>, Vec<_>) = paths
        .iter()
        .cloned()
        .partition(|path| pflw::is_profile(path));
    if !profiles.is_empty() && !recordings.is_empty() {
        return refuse("it holds both PFLW files and Taillight's ranks. Name one kind");
    }
    let first = recordings
        .iter()
        .find_map(|path| {
            EventSource::open(path)
                .ok()
                .filter(|it| it.definitions.run.rank.is_some())
        })
        .map(|it| it.definitions.run);
    if first
        .as_ref()
        .is_some_and(|run| run.settings.flight_bytes.is_some())
    {
        return recordings
            .iter()
            .map(|path| detect::open(path, folders))
            .collect();
    }
    // PFLW's ranks share their symbol tables, within a batch.
    let batches: Vec<_> = if profiles.is_empty() {
        recordings.chunks(1)
    } else {
        profiles.chunks(
            profiles
                .len()
                .div_ceil(rayon::current_num_threads())
                .max(64),
        )
    }
    .collect();
    let read = |batch: &[PathBuf], failures: &mut Vec<_>| {
        if profiles.is_empty() {
            Ok(EventSource::open(&batch[0])?)
        } else {
            pflw::import(batch, detect::places(&batch[0], folders), |path, why| {
                failures.push(failure(path, why));
                Ok(())
            })
        }
    };
    let run = first.unwrap_or_else(|| taillight_recording::Run {
        imported_from: Some("PFLW".into()),
        began_ns: 1,
        ..Default::default()
    });
    let mut file = tempfile::tempfile()?;
    let merger = Merger::new(BufWriter::new(&file), &run)?;
    let add = |batch: &[PathBuf]| {
        let mut it = Read::default();
        match read(batch, &mut it.failures) {
            Ok(reader)
                if reader
                    .definitions
                    .run
                    .rank
                    .as_ref()
                    .map(|it| (it.of, &it.job))
                    != run.rank.as_ref().map(|it| (it.of, &it.job)) =>
            {
                it.failures.push(failure(
                    &batch[0],
                    if reader.definitions.run.rank.is_some() {
                        "it is of another run"
                    } else {
                        "it is cut short"
                    },
                ));
            }
            Ok(reader) => {
                merger.add(&reader)?;
                let from = &reader.definitions;
                it.ranks = from
                    .run
                    .rank
                    .iter()
                    .chain(from.processes.values().filter_map(|it| it.rank.as_ref()))
                    .map(|it| it.number)
                    .collect();
                (it.warnings, it.end, it.is_shifted) = (
                    reader.warnings(),
                    from.end.clone(),
                    from.run.boot_id != run.boot_id,
                );
            }
            Err(error) => it.failures.push(failure(&batch[0], error)),
        }
        Ok(it)
    };
    let all: Vec<_> = batches
        .into_par_iter()
        .map(add)
        .collect::<Result<_, Error>>()?;
    if let Some((_, why)) = all
        .iter()
        .flat_map(|it| &it.failures)
        .next()
        .filter(|_| all.iter().all(|it| it.ranks.is_empty()))
    {
        return refuse(format!("no rank can be read. {why}"));
    }
    let ends = all.iter().filter_map(|it| it.end.clone());
    merger.finish(
        ends.max_by_key(|end| (end.signal.is_some(), end.exit_code))
            .unwrap_or_default(),
    )?;
    file.rewind()?;
    let mut reader = EventSource::new(file)?;
    let definitions = &mut reader.definitions;
    definitions.warnings = warnings(&all, run.rank.and_then(|it| it.of), is_whole);
    if definitions.run.command.is_empty() {
        definitions.run.command = Vec::from_iter(
            definitions
                .threads
                .values()
                .next()
                .map(|it| it.name.clone()),
        );
    }
    Ok(vec![reader])
}
