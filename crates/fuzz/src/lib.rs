//! Each parser as a function of bytes, which must not panic. `scripts/fuzz` links these with libFuzzer.

#[cfg(not(test))]
mod libfuzzer;
mod planner;
mod reseal;
mod symbols;

use std::fs;
use std::io::{self, Seek};
use std::ops::ControlFlow;

use taillight_analysis::{Dataset, Filter, counters, histogram, ranks, syscalls, waits};
use taillight_recording::{EventSource, TimeRange, Tracks};
use taillight_sampler::pflw::LibraryMap;

/// Splits an input that stands for two files, such as a CTF trace's metadata and its stream.
const FILE_SEPARATOR: &[u8] = b"\n=====\n";
const MAX_PAYLOAD_BYTES: usize = 100;

/// How an input is written to a temporary folder.
struct InputFiles {
    /// The names for the input's parts before and after [`FILE_SEPARATOR`].
    first: &'static str,
    second: &'static str,
    /// The name to open. Empty for the folder itself.
    opened: &'static str,
}

const SINGLE_FILE: InputFiles = InputFiles {
    first: "input",
    second: "rest",
    opened: "input",
};
const CTF_TRACE: InputFiles = InputFiles {
    first: "metadata",
    second: "stream",
    opened: "",
};
const PFLW_RANK: InputFiles = InputFiles {
    first: "0.pflw",
    second: "0.libmap",
    opened: "0.pflw",
};

/// Runs the parser named `parser` on `bytes`.
///
/// # Panics
/// On a bug in the parser, or if the temporary folder cannot be written.
pub fn feed(parser: &str, bytes: &[u8]) {
    let result = match parser {
        "tl" => open_and_check(bytes, SINGLE_FILE, read_events),
        "analyses" => open_and_check(bytes, SINGLE_FILE, run_analyses),
        "ctf" | "ctf-2" => open_and_check(bytes, CTF_TRACE, assert_undamaged),
        "perf-data" | "folded" => open_and_check(bytes, SINGLE_FILE, assert_undamaged),
        "pflw" => {
            let _ = LibraryMap::decode(bytes);
            open_and_check(bytes, PFLW_RANK, assert_undamaged)
        }
        "payloads" => {
            let payloads =
                taillight_load::decode_payloads(bytes, MAX_PAYLOAD_BYTES).unwrap_or_default();
            for payload in payloads.iter() {
                assert!((1..=MAX_PAYLOAD_BYTES).contains(&payload.len()));
            }
            Ok(())
        }
        "planner" => {
            planner::plan_and_assemble(bytes);
            Ok(())
        }
        "symbols" => symbols::read(bytes),
        "rings" => record_ring(bytes).and_then(assert_undamaged),
        _ => panic!("there is no parser {parser}"),
    };
    result.unwrap();
}

/// Writes `bytes` as `files`, opens them as the command line would, and calls `check` on the
/// recording. A refusal to open them is a correct outcome.
fn open_and_check(
    bytes: &[u8],
    files: InputFiles,
    check: impl FnOnce(EventSource) -> io::Result<()>,
) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut windows = bytes.windows(FILE_SEPARATOR.len());
    let separator = windows.position(|window| window == FILE_SEPARATOR);
    fs::write(
        folder.path().join(files.first),
        &bytes[..separator.unwrap_or(bytes.len())],
    )?;
    if let Some(offset) = separator {
        fs::write(
            folder.path().join(files.second),
            &bytes[offset + FILE_SEPARATOR.len()..],
        )?;
    }
    match taillight_formats::open(&folder.path().join(files.opened), &[]) {
        Ok(source) => check(source),
        Err(_) => Ok(()),
    }
}

/// Has the recorder drain `bytes` as if a target had written them to a ring.
fn record_ring(bytes: &[u8]) -> io::Result<EventSource> {
    let mut file = tempfile::tempfile()?;
    taillight_capture::replay_ring(bytes, file.try_clone()?)?;
    file.rewind()?;
    EventSource::new(file).map_err(io::Error::other)
}

/// Reads every event, and then again from the middle of the run, which exercises seeking.
fn read_events(source: EventSource) -> io::Result<()> {
    let threads: Vec<_> = source.definitions.threads.keys().copied().collect();
    let whole_run = source.time_range();
    for from in [0, whole_run.from.midpoint(whole_run.to)] {
        let range = TimeRange {
            from,
            ..TimeRange::ALL
        };
        source.read(&threads, Tracks::All, range, |_, _, _| {
            ControlFlow::Continue(())
        });
    }
    Ok(())
}

/// The analyses do not validate events, so they must cope with all that the reader accepts.
fn run_analyses(source: EventSource) -> io::Result<()> {
    let Ok(dataset) = Dataset::new(vec![(String::new(), source)], Filter::default()) else {
        return Ok(());
    };
    let page_data = taillight_analysis::page::data::page_data(&dataset);
    taillight_present::page::view::write(&mut io::sink(), &page_data)?;
    let by_thread = false;
    counters::counters(&dataset, by_thread);
    syscalls::syscalls(&dataset);
    waits::waits(&dataset);
    ranks::ranks(&dataset);
    histogram::histogram(&dataset, None);
    let _ = taillight_formats::excerpt(&dataset, &mut io::sink());
    Ok(())
}

/// A recording that Taillight wrote must read back undamaged, whatever input it was made from.
fn assert_undamaged(source: EventSource) -> io::Result<()> {
    for chunk in source.stored(|_| true) {
        chunk?.read(|_, _| {}).expect("the chunk is sound");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resealed_change_passes_the_checksums_and_is_read_without_a_panic() {
        let sound = fs::read(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../taillight/tests/fixtures/version-1.tl"
        ))
        .unwrap();
        for seed in 0..100 {
            let mut bytes = sound.clone();
            let mut random = fastrand::Rng::with_seed(seed);
            reseal::mutate_chunk(&mut bytes, &mut random, |bytes, _| {
                let middle = bytes.len() / 2;
                bytes[middle] ^= 1
            })
            .unwrap();
            let mut chunks = 0;
            open_and_check(&bytes, SINGLE_FILE, |source| {
                chunks = source.stored(|_| true).count();
                Ok(())
            })
            .unwrap();
            assert!(chunks > 0);
            feed("tl", &bytes);
        }
    }

    #[test]
    fn a_made_up_ring_reaches_the_recording() {
        // Two sites, an entry and an exit, and then a thread that passes both.
        let steps = [
            [192, 0, 1, 0, 7, 0, 0, 0],
            [193, 0, 2, 0, 7, 0, 0, 0],
            [161, 0, 1, 0, 5, 0, 0, 0],
            [0, 0, 9, 0, 8, 0, 0, 0],
            [1, 0, 9, 0, 8, 0, 0, 0],
        ];
        let source = record_ring(steps.as_flattened()).unwrap();
        let dataset = Dataset::new(vec![(String::new(), source)], Filter::default()).unwrap();
        assert_eq!(taillight_analysis::calls::calls(&dataset).rows[0].count, 1);
    }
}
