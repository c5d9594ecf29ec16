//! Each parser as a function of bytes, which must not panic. `scripts/fuzz` links these with libFuzzer.

#[cfg(not(test))]
mod libfuzzer;
mod reseal;

use std::fs;
use std::io::{self, Seek};
use std::ops::ControlFlow;

use taillight_analysis::{Dataset, Filter, counters, excerpt, histogram, syscalls};
use taillight_recording::{EventSource, TimeRange, Tracks};
use taillight_sampler::pflw::LibraryMap;

/// Parts an input that stands for two files.
const BORDER: &[u8] = b"\n=====\n";

/// Whole, and from the middle.
fn read(reader: EventSource) -> io::Result<()> {
    let (threads, span): (Vec<_>, _) = (
        reader.definitions.threads.keys().copied().collect(),
        reader.time_range(),
    );
    for from in [0, span.from.midpoint(span.to)] {
        reader.read(
            &threads,
            Tracks::Both,
            TimeRange {
                from,
                ..TimeRange::ALL
            },
            |_, _, _| ControlFlow::Continue(()),
        );
    }
    Ok(())
}

/// The analyses trust what the reader passes on.
fn analyse(reader: EventSource) -> io::Result<()> {
    let Ok(dataset) = Dataset::new(vec![(String::new(), reader)], Filter::default()) else {
        return Ok(());
    };
    taillight_present::page::view::write(
        &mut io::sink(),
        &taillight_analysis::page::data::page_data(&dataset),
    )?;
    (_, _, _) = (
        counters::counters(&dataset, false),
        syscalls::syscalls(&dataset),
        histogram::histogram(&dataset, None),
    );
    let _ = excerpt(&dataset, &mut io::sink());
    Ok(())
}

/// Writes the two halves of `bytes` to a folder, and opens `entry` there.
fn open(bytes: &[u8], names: [&str; 2], entry: &str) -> io::Result<Option<EventSource>> {
    let (folder, border) = (
        tempfile::tempdir()?,
        bytes.windows(BORDER.len()).position(|it| it == BORDER),
    );
    fs::write(
        folder.path().join(names[0]),
        &bytes[..border.unwrap_or(bytes.len())],
    )?;
    border
        .map(|at| fs::write(folder.path().join(names[1]), &bytes[at + BORDER.len()..]))
        .transpose()?;
    Ok(taillight_formats::open(&folder.path().join(entry), &[]).ok())
}

/// What Taillight writes must read back undamaged, whatever it was made from.
fn read_back(reader: EventSource) -> io::Result<()> {
    reader
        .stored(|_| true)
        .try_for_each(|chunk| chunk.map(|it| it.read(|_, _| {}).expect("the chunk is sound")))
}

/// # Panics
/// On a bug in the parser, or if the temporary folder cannot be written.
pub fn feed(parser: &str, bytes: &[u8]) {
    let run = || match parser {
        "tl" => open(bytes, ["input", "rest"], "input")?.map_or(Ok(()), read),
        "analyses" => open(bytes, ["input", "rest"], "input")?.map_or(Ok(()), analyse),
        "ctf" => open(bytes, ["metadata", "stream"], "")?.map_or(Ok(()), read_back),
        "perf-data" => open(bytes, ["input", "rest"], "input")?.map_or(Ok(()), read_back),
        "pflw" => {
            let _ = LibraryMap::decode(bytes);
            open(bytes, ["0.pflw", "0.libmap"], "0.pflw")?.map_or(Ok(()), read_back)
        }
        "payloads" => {
            let payloads = taillight_load::decode_payloads(bytes, 100).unwrap_or_default();
            assert!(payloads.iter().all(|it| (1..=100).contains(&it.len())));
            Ok(())
        }
        "rings" => {
            let mut file = tempfile::tempfile()?;
            taillight_capture::replay_ring(bytes, file.try_clone()?)?;
            file.rewind()?;
            read_back(EventSource::new(file).map_err(io::Error::other)?)
        }
        _ => panic!("there is no parser {parser}"),
    };
    run().unwrap();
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
            let (mut bytes, mut random) = (sound.clone(), fastrand::Rng::with_seed(seed));
            reseal::reseal(&mut bytes, &mut random, |bytes, _| {
                let middle = bytes.len() / 2;
                bytes[middle] ^= 1
            })
            .unwrap();
            let reader = open(&bytes, ["input", "rest"], "input").unwrap().unwrap();
            assert!(reader.stored(|_| true).count() > 0);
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
        let mut file = tempfile::tempfile().unwrap();
        taillight_capture::replay_ring(steps.as_flattened(), file.try_clone().unwrap()).unwrap();
        file.rewind().unwrap();
        let dataset = Dataset::new(
            vec![(String::new(), EventSource::new(file).unwrap())],
            Filter::default(),
        )
        .unwrap();
        assert_eq!(taillight_analysis::calls::calls(&dataset).rows[0].count, 1);
    }
}
