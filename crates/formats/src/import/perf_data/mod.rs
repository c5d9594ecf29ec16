//! Imports the `perf.data` files of `perf record`.
//!
//! [`container`] splits the file into records. The perf tool's own records describe the events
//! ([`attr`]) and the machine ([`features`]), and take effect at once. The kernel's records are
//! sorted by time in [`reorder`], and then [`converter`] writes them to a recording.

mod attr;
mod container;
mod converter;
mod features;
mod kernel;
mod reorder;

use std::fs::File;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::EventSource;

use self::attr::{Attr, word_at};
use self::container::{Integrity, RawRecord};
use self::converter::Converter;
use self::reorder::{QueuedRecord, ReorderQueue};
use super::warnings::{cut_short, warn_incomplete};
use crate::error::{Error, refuse};

/// How a little-endian perf.data file of version 2 starts.
pub const MAGIC: &[u8] = b"PERFILE2";

/// Converts `file` to a recording. Binaries that have moved are looked for in `search_dirs`.
pub fn import(file: File, search_dirs: Vec<PathBuf>) -> Result<EventSource, Error> {
    let mut importer = Importer {
        converter: Converter::new(ImportWriter::new("perf.data", search_dirs)?),
        queue: ReorderQueue::default(),
        attr_index_by_id: FxHashMap::default(),
    };
    let integrity = container::read(file, &mut |record| importer.dispatch(record))?;

    let Importer {
        mut converter,
        mut queue,
        ..
    } = importer;
    if integrity == Integrity::Damaged {
        warn_incomplete(&converter.writer, cut_short("the file"));
    }
    queue.release_all(|record| converter.convert(record));
    Ok(converter.into_writer().finish()?)
}

struct Importer {
    converter: Converter,
    queue: ReorderQueue,
    /// An event has an id for each CPU or thread that it was opened on.
    attr_index_by_id: FxHashMap<u64, usize>,
}

impl Importer {
    fn dispatch(&mut self, record: RawRecord) -> Result<(), Error> {
        let converter = &mut self.converter;
        match record.kind {
            container::PERF_RECORD_HEADER_ATTR => self.add_attr(record.body),
            // A damaged feature or build id costs only names, so it gets no warning.
            container::PERF_RECORD_HEADER_FEATURE => {
                let run = &mut converter.writer.run;
                converter
                    .features
                    .add_feature(record.body, run, &mut converter.attrs);
            }
            container::PERF_RECORD_HEADER_BUILD_ID => {
                converter.features.add_build_id(record.misc, record.body);
            }
            container::PERF_RECORD_FINISHED_ROUND => {
                self.queue.finish_round(|record| converter.convert(record));
            }
            ..container::PERF_RECORD_USER_TYPE_START => {
                if converter.attrs.is_empty() {
                    return refuse("it has records before its list of events");
                }
                self.enqueue(record);
            }
            _ => {}
        }
        Ok(())
    }

    /// `body` is a `perf_event_attr`, whose second `u32` is its size, and then the event's ids.
    fn add_attr(&mut self, body: &[u8]) {
        let attr_bytes = (word_at(body, 0) >> 32) as usize;
        let (attr, ids) = body.split_at(attr_bytes.min(body.len()));
        let (ids, _) = ids.as_chunks();
        let attr_index = self.converter.attrs.len();
        for &id in ids {
            self.attr_index_by_id
                .insert(u64::from_le_bytes(id), attr_index);
        }
        self.converter.add_attr(Attr::parse(attr));
    }

    fn enqueue(&mut self, record: RawRecord) {
        let attr_index = self.attr_index_of(record);
        let attr = &self.converter.attrs[attr_index];
        let Some(mut id) = attr.sample_id(record.kind, record.body) else {
            warn_incomplete(&self.converter.writer, cut_short("a record"));
            return;
        };
        // Differences between times must fit an `i64`, even in a damaged file.
        id.origin.time = id.origin.time.min(i64::MAX as u64);
        let queued = QueuedRecord {
            id,
            attr_index,
            kind: record.kind,
            misc: record.misc,
            body: record.body.into(),
        };
        self.queue
            .push(queued, |record| self.converter.convert(record));
    }

    /// Which event wrote `record`. The first, if the record does not say.
    fn attr_index_of(&self, record: RawRecord) -> usize {
        let attrs = &self.converter.attrs;
        if attrs.len() > 1
            && let Some(id) = attrs[0].event_id(record.kind, record.body)
            && let Some(&index) = self.attr_index_by_id.get(&id)
        {
            return index;
        }
        0
    }
}
