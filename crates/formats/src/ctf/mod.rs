//! LTTng-UST's traces, in CTF 1.8.

mod layout;
mod metadata;
mod process;
mod stream;
mod threads;
mod tsdl;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::{EventSource, HookCost};

use self::metadata::{Class, Meaning, Metadata};
use self::process::Process;
use self::stream::Stream;
use self::threads::{Threads, who};
use crate::folder::listing;
use crate::{Error, cut_short, refuse};

/// LTTng puts a trace at most this far below the folder of its session.
const DEEPEST: usize = 7;
/// The tracer's cost, and a state dump that came late, are taken from this many events.
const PREVIEW: usize = 200_000;
const FEWEST_GAPS: usize = 100;
/// A longer time between events is not the tracer's.
const DEAREST_NS: u64 = 5000;

/// The folders in and under `folder` that hold a trace.
pub fn traces(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if folder.join("metadata").is_file() {
        return vec![folder.into()];
    }
    let inner = listing(folder)
        .into_iter()
        .filter(|path| depth < DEEPEST && path.is_dir() && !path.is_symlink());
    inner.flat_map(|path| traces(&path, depth + 1)).collect()
}

/// Passes on each event in order of time, with the number of its stream.
fn merge<'a>(
    traces: &'a [(PathBuf, Metadata)],
    mut each: impl FnMut(&mut [Stream<'a>], usize, &'a Class) -> ControlFlow<()>,
) -> Vec<Stream<'a>> {
    let of_trace = |(folder, metadata): &'a (PathBuf, Metadata)| {
        let files = listing(folder)
            .into_iter()
            .filter(|path| path.is_file() && !path.ends_with("metadata"));
        files.map(move |path| Stream::new(path, metadata))
    };
    let mut streams: Vec<_> = traces.iter().flat_map(of_trace).collect();
    let mut classes: Vec<_> = streams.iter_mut().map(Stream::advance).collect();
    let mut queue: BinaryHeap<_> = streams
        .iter()
        .enumerate()
        .map(|(index, stream)| Reverse((stream.time, index)))
        .collect();
    while let Some(Reverse((_, index))) = queue.pop() {
        let until = queue.peek().map_or(u64::MAX, |next| next.0.0);
        while let Some(class) = classes[index] {
            if streams[index].time > until {
                queue.push(Reverse((streams[index].time, index)));
                break;
            } else if each(&mut streams, index, class).is_break() {
                return streams;
            }
            classes[index] = streams[index].advance();
        }
    }
    streams
}

/// The first modules of each process, and the times between a thread's entries and exits, in order of length.
fn preview(traces: &[(PathBuf, Metadata)]) -> (FxHashMap<u32, Process>, Vec<u64>) {
    let (mut processes, mut last, mut gaps, mut count) = (
        FxHashMap::<_, Process>::default(),
        FxHashMap::default(),
        Vec::new(),
        0,
    );
    merge(traces, |streams, index, class| {
        let (stream, who) = (&streams[index], who(&streams[index]));
        match class.meaning {
            Meaning::Enter(_) | Meaning::Exit(_) => gaps.extend(
                last.insert(who, stream.time)
                    .map(|last| stream.time.saturating_sub(last)),
            ),
            _ if class.name.contains("statedump") => {
                processes.entry(who.0).or_default().take(class, &stream.at)
            }
            _ => {}
        }
        count += 1;
        if count < PREVIEW {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    gaps.sort_unstable();
    (processes, gaps)
}

/// The shortest gaps hold little but the tracer.
fn estimate(gaps: &[u64], writer: &ImportWriter) -> HookCost {
    let Some(&ns) = gaps
        .get(gaps.len() / 10)
        .filter(|&&ns| gaps.len() >= FEWEST_GAPS && ns < DEAREST_NS)
    else {
        return HookCost::default();
    };
    writer.warn(false, format!("LTTng took about {ns} ns an event, going by the trace's shortest gaps. It is subtracted, and functions whose time is mostly that are marked ~"));
    HookCost {
        call_ps: 2000 * ns as u32,
        inside_ps: 1000 * ns as u32,
    }
}

pub fn import(folder: &Path, folders: Vec<PathBuf>) -> Result<EventSource, Error> {
    let read = |folder: PathBuf| Ok((folder.clone(), metadata::read(&folder.join("metadata"))?));
    let mut found = traces(folder, 0);
    let kernel = found
        .iter()
        .position(|folder| folder.ends_with("kernel"))
        .filter(|_| found.len() > 1)
        .map(|at| found.remove(at));
    let traces = found
        .into_iter()
        .map(read)
        .collect::<Result<Vec<_>, Error>>()?;
    let Some((_, first)) = traces.first() else {
        return refuse("the folder holds no recording, and no LTTng trace");
    };
    let mut writer = ImportWriter::new("LTTng", folders)?;
    writer.run.host = first
        .env
        .values
        .get("hostname")
        .cloned()
        .unwrap_or_default();
    writer.run.command = Vec::from_iter(first.env.values.get("trace_name").cloned());
    kernel.iter().for_each(|_| {
        writer.warn(
            false,
            "the kernel's trace was left out, since only LTTng-UST's are supported".into(),
        )
    });
    for error in traces.iter().filter_map(|trace| trace.1.error.as_ref()) {
        writer.warn(true, format!("{} ({error})", cut_short("the metadata")));
    }
    let (processes, gaps) = preview(&traces);
    let mut threads = Threads::new(estimate(&gaps, &writer), writer, processes);
    let streams = merge(&traces, |streams, index, class| {
        threads.take(streams, index, class);
        ControlFlow::Continue(())
    });
    let writer = threads.finish(
        streams
            .iter()
            .fold(0, |sum, stream| stream.lost.saturating_add(sum)),
    );
    for stream in streams.iter().filter(|stream| stream.is_damaged) {
        writer.warn(true, cut_short(&stream.path.display().to_string()));
    }
    Ok(writer.finish()?)
}
