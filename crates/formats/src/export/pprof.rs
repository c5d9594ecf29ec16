//! Exports a call tree as a pprof profile: a gzipped protobuf message. The messages below are the
//! parts of pprof's `profile.proto` that are needed.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use taillight_analysis::tree::Tree;

/// Concatenated protobuf messages decode as one with their lists joined. So the profile is written
/// in parts, and is never whole in memory.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
}

/// What one of each sample's values measures. Both fields index the string table.
#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_ids: Vec<u64>,
    /// One for each of the profile's sample types.
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// An index into the string table.
    #[prost(uint64, tag = "2")]
    name: u64,
}

/// Writes a sample for each path of `tree`, with its count and its self time, or else the events that its
/// samples stand for. pprof shows the last of a sample's values.
pub fn export(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let header = header(tree);
    out.write_all(&header.encode_to_vec())?;

    // A name's index in the string table is also the id of its function and of its location.
    let mut ids_by_name = FxHashMap::default();
    let mut path_ids = Vec::new();
    tree.walk(|row| {
        let mut part = Profile::default();
        let depth = row.path.len() - 1;
        let name = row.path[depth];
        let next_id = (header.string_table.len() + ids_by_name.len()) as u64;
        let id = *ids_by_name.entry(name.to_owned()).or_insert(next_id);
        if id == next_id {
            part.string_table.push(name.into());
            part.functions.push(Function { id, name: id });
            let lines = vec![Line { function_id: id }];
            part.locations.push(Location { id, lines });
        }
        // The walk is depth first, so the callers' ids are already in place.
        path_ids.truncate(depth);
        path_ids.push(id);

        let count = if tree.is_of_samples {
            row.own_count
        } else {
            row.count
        };
        let values = [count, row.self_ns.unwrap_or(row.own_weight)];
        if values != [0, 0] {
            part.samples.push(Sample {
                location_ids: path_ids.iter().rev().copied().collect(),
                values: values[..header.sample_types.len()].into(),
            });
        }
        out.write_all(&part.encode_to_vec())
    })?;
    out.finish()?;
    Ok(())
}

/// The first part of the profile: the sample types and their strings.
fn header(tree: &Tree) -> Profile {
    // pprof requires the first string to be empty.
    let strings = if tree.is_of_wall_time {
        ["", "samples", "count", "wall", "nanoseconds"]
    } else if !tree.has_times {
        let event = tree
            .trust
            .sampling
            .as_ref()
            .and_then(|sampling| sampling.event.as_deref());
        [
            "",
            "samples",
            "count",
            event
                .filter(|&event| event != "samples")
                .unwrap_or("events"),
            "count",
        ]
    } else if tree.is_of_samples {
        ["", "samples", "count", "cpu", "nanoseconds"]
    } else {
        ["", "calls", "count", "wall", "nanoseconds"]
    };
    let mut sample_types = vec![ValueType { name: 1, unit: 2 }];
    if tree.has_times || !tree.has_equal_weights {
        sample_types.push(ValueType { name: 3, unit: 4 });
    }
    Profile {
        sample_types,
        string_table: strings.map(String::from).into(),
        ..Profile::default()
    }
}
