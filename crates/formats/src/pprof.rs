//! pprof's profiles. The numbers of the fields are those of its `profile.proto`.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use taillight_analysis::tree::Tree;

/// A `ValueType`, a `Line` or the start of a `Function`.
#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Pair>,
}

/// Parts of one that are written one after another read as the whole.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

pub fn export(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let [counted, timed] = if tree.is_of_samples {
        ["samples", "cpu"]
    } else {
        ["calls", "wall"]
    };
    let strings = ["", counted, "count", timed, "nanoseconds"].map(String::from);
    let (columns, first_name) = (if tree.has_times { 2 } else { 1 }, strings.len() as u64);
    let sample_types = [(1, 2), (3, 4)]
        .into_iter()
        .take(columns)
        .map(|(first, second)| Pair { first, second })
        .collect();
    out.write_all(
        &Profile {
            sample_types,
            strings: strings.into(),
            ..Profile::default()
        }
        .encode_to_vec(),
    )?;
    let (mut ids, mut path) = (FxHashMap::default(), Vec::new());
    tree.walk(|row| {
        let (mut part, next) = (Profile::default(), first_name + ids.len() as u64);
        let name = row.path[row.path.len() - 1];
        // A name's place among the strings is also the id of its function and its location.
        let id = *ids.entry(name.to_owned()).or_insert(next);
        if id == next {
            part.strings.push(name.into());
            part.functions.push(Pair {
                first: id,
                second: id,
            });
            part.locations.push(Location {
                id,
                lines: vec![Pair {
                    first: id,
                    second: 0,
                }],
            });
        }
        path.truncate(row.path.len() - 1);
        path.push(id);
        let values = [
            if tree.is_of_samples {
                row.own_count
            } else {
                row.count
            },
            row.self_ns.unwrap_or(0),
        ];
        if values != [0, 0] {
            part.samples.push(Sample {
                locations: path.iter().rev().copied().collect(),
                values: values[..columns].into(),
            });
        }
        out.write_all(&part.encode_to_vec())
    })?;
    out.finish().map(drop)
}
