//! Imports LTTng-UST's traces, which are in the Common Trace Format (CTF), version 1.8 or 2.
//!
//! A trace is a folder of binary streams, with a `metadata` file that describes them in TSDL or in JSON.
//! [`lexer`] and [`tsdl`], or [`json`], parse the metadata to [`types`], and [`metadata`] compiles the types to
//! a [`layout`] for each event. Each [`stream`] runs a [`decoder`] over its file, [`merge`] orders the
//! events by time, and [`converter`] writes them to a recording.

mod converter;
mod decoder;
mod json;
mod layout;
mod lexer;
mod merge;
mod metadata;
mod preview;
mod process;
mod stream;
mod tsdl;
mod types;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use taillight_builder::ImportWriter;
use taillight_recording::{EventSource, HookCost};

use self::converter::Converter;
use self::merge::{Trace, for_each_event};
use self::metadata::Metadata;
use self::preview::preview;
use super::paths::list_folder;
use super::warnings::{cut_short, warn_harmless, warn_incomplete};
use crate::error::{Error, refuse};

/// LTTng puts a trace at most this many folders below the folder of its session.
const MAX_FOLDER_DEPTH: usize = 7;
const PS_PER_NS: u32 = 1000;

/// The folders in and under `folder` that hold a trace.
pub fn find_traces(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    collect_traces(folder, 0, &mut found);
    found
}

fn collect_traces(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if folder.join("metadata").is_file() {
        found.push(folder.into());
    } else if depth < MAX_FOLDER_DEPTH {
        for path in list_folder(folder) {
            if path.is_dir() && !path.is_symlink() {
                collect_traces(&path, depth + 1, found);
            }
        }
    }
}

/// Converts all the traces in and under `session` to one recording. Binaries that have moved are
/// looked for in `search_dirs`.
pub fn import(session: &Path, search_dirs: Vec<PathBuf>) -> Result<EventSource, Error> {
    let mut folders = find_traces(session);
    // A kernel trace on its own is kept, so that reading its metadata explains the refusal.
    let mut skipped_kernel_trace = false;
    if folders.len() > 1
        && let Some(index) = folders.iter().position(|folder| folder.ends_with("kernel"))
    {
        folders.remove(index);
        skipped_kernel_trace = true;
    }
    let mut traces = Vec::new();
    for folder in folders {
        let metadata = Metadata::read(&folder.join("metadata"))?;
        traces.push(Trace { folder, metadata });
    }
    let Some(first) = traces.first() else {
        return refuse("the folder holds no recording, and no LTTng trace");
    };

    let mut writer = ImportWriter::new("LTTng", search_dirs)?;
    let env = &first.metadata.env;
    writer.run.host = env.text("hostname").unwrap_or_default().into();
    writer.run.command = Vec::from_iter(env.text("trace_name").map(String::from));
    if skipped_kernel_trace {
        warn_harmless(
            &writer,
            "the kernel's trace was left out, since only LTTng-UST's are supported",
        );
    }
    for trace in &traces {
        if let Some(error) = &trace.metadata.parse_error {
            warn_incomplete(&writer, format!("{} ({error})", cut_short("the metadata")));
        }
    }
    convert_events(&traces, writer)
}

fn convert_events(traces: &[Trace], writer: ImportWriter) -> Result<EventSource, Error> {
    let preview = preview(traces);
    let mut hook_cost = HookCost::default();
    if let Some(ns) = preview.event_cost_ns {
        warn_harmless(
            &writer,
            format!(
                "LTTng took about {ns} ns an event, going by the trace's shortest gaps. It is subtracted, and functions whose time is mostly that are marked ~"
            ),
        );
        // A call has two events, and one event's worth of their cost falls between its timestamps.
        let event_ps = ns as u32 * PS_PER_NS;
        hook_cost = HookCost {
            call_ps: 2 * event_ps,
            inside_ps: event_ps,
        };
    }

    let mut converter = Converter::new(writer, hook_cost, preview.processes);
    let streams = for_each_event(traces, |streams, index, class| {
        converter.convert(streams, index, class);
        ControlFlow::Continue(())
    });
    let lost_events = streams.iter().map(|stream| stream.lost_events);
    let writer = converter.into_writer(lost_events.fold(0, u64::saturating_add));
    for stream in streams.iter().filter(|stream| stream.is_damaged) {
        warn_incomplete(&writer, cut_short(&stream.path.display().to_string()));
    }
    Ok(writer.finish()?)
}
