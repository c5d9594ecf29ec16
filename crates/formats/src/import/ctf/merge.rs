//! Merges all the streams of some CTF traces into one sequence of events, in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::metadata::{EventClass, Metadata};
use super::stream::Stream;
use crate::import::paths::list_folder;

/// A folder with a `metadata` file. Each other file in the folder is a stream.
pub struct Trace {
    pub folder: PathBuf,
    pub metadata: Metadata,
}

/// A stream's place in the merge: the earliest comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextEvent {
    time: u64,
    stream_index: usize,
}

/// Calls `visit` for each event until it breaks. `visit` is given all the streams, the index of the
/// stream whose current event is next, and that event's class. Returns the streams as they were left.
pub fn for_each_event<'a>(
    traces: &'a [Trace],
    mut visit: impl FnMut(&mut [Stream<'a>], usize, &'a EventClass) -> ControlFlow<()>,
) -> Vec<Stream<'a>> {
    let mut streams = Vec::new();
    for trace in traces {
        for path in list_folder(&trace.folder) {
            if path.is_file() && !path.ends_with("metadata") {
                streams.push(Stream::new(path, &trace.metadata));
            }
        }
    }
    // The class of each stream's current event, or `None` once the stream has ended.
    let mut classes: Vec<_> = streams.iter_mut().map(Stream::advance).collect();
    let mut heap = BinaryHeap::new();
    for (stream_index, stream) in streams.iter().enumerate() {
        heap.push(Reverse(NextEvent {
            time: stream.time,
            stream_index,
        }));
    }

    while let Some(Reverse(NextEvent { stream_index, .. })) = heap.pop() {
        // Stay on this stream until another has an earlier event, to spare the heap.
        let other_time = heap.peek().map_or(u64::MAX, |Reverse(other)| other.time);
        while let Some(class) = classes[stream_index] {
            let time = streams[stream_index].time;
            if time > other_time {
                heap.push(Reverse(NextEvent { time, stream_index }));
                break;
            }
            if visit(&mut streams, stream_index, class).is_break() {
                return streams;
            }
            classes[stream_index] = streams[stream_index].advance();
        }
    }
    streams
}
