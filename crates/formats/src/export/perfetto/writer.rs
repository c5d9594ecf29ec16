//! Writes a Perfetto trace a packet at a time, and defines each name and track on its first use.
//!
//! "Track" here is Perfetto's term: one row of the timeline, which holds nested slices or a graph.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::schema::{
    self, DebugAnnotation, EventName, InternedData, ProcessDescriptor, ThreadDescriptor,
    TracePacket, TrackDescriptor, TrackEvent,
};

/// All packets are in one sequence, and so share their interned names.
const SEQUENCE_ID: u32 = 1;
/// Interning ids and track uuids start at 1, so that 0 means none.
const NONE: u64 = 0;

/// Identifies a track that the writer has defined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrackKey {
    parent_uuid: u64,
    /// [`NONE`] for the track of a process or a thread.
    name_iid: u64,
    /// A pid or a tid. For a named track, 0 if it is a counter, and otherwise its lane plus 1.
    number: u64,
}

struct TrackState {
    uuid: u64,
    open_slices: usize,
}

/// A trace that is being written. After a write fails nothing more is written, and
/// [`Self::finish`] returns the error.
pub struct TraceWriter<'a> {
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    result: io::Result<()>,
    name_iids: FxHashMap<String, u64>,
    tracks: FxHashMap<TrackKey, TrackState>,
}

impl<'a> TraceWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        let mut writer = Self {
            out,
            buffer: Vec::new(),
            result: Ok(()),
            name_iids: FxHashMap::default(),
            tracks: FxHashMap::default(),
        };
        // The first name's packet starts the sequence, so it must precede all others.
        writer.intern("taillight");
        writer
    }

    pub fn has_failed(&self) -> bool {
        self.result.is_err()
    }

    pub fn finish(self) -> io::Result<()> {
        self.result
    }

    fn write_packet(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = SEQUENCE_ID;
        self.buffer.clear();
        prost::encoding::message::encode(schema::TRACE_PACKET_FIELD, &packet, &mut self.buffer);
        if self.result.is_ok() {
            self.result = self.out.write_all(&self.buffer);
        }
    }

    /// The number by which events refer to `name`.
    pub fn intern(&mut self, name: &str) -> u64 {
        if let Some(&iid) = self.name_iids.get(name) {
            return iid;
        }
        let mut sequence_flags = schema::SEQ_NEEDS_INCREMENTAL_STATE;
        if self.name_iids.is_empty() {
            sequence_flags |= schema::SEQ_INCREMENTAL_STATE_CLEARED;
        }
        let iid = self.name_iids.len() as u64 + 1;
        self.name_iids.insert(name.into(), iid);
        let event_names = vec![EventName {
            iid,
            name: name.into(),
        }];
        self.write_packet(TracePacket {
            interned_data: Some(InternedData { event_names }),
            sequence_flags,
            ..TracePacket::default()
        });
        iid
    }

    fn define_track_once(&mut self, key: TrackKey, describe: impl FnOnce() -> TrackDescriptor) {
        if self.tracks.contains_key(&key) {
            return;
        }
        let uuid = self.tracks.len() as u64 + 1;
        self.tracks.insert(
            key,
            TrackState {
                uuid,
                open_slices: 0,
            },
        );
        let descriptor = TrackDescriptor {
            uuid,
            parent_uuid: key.parent_uuid,
            ..describe()
        };
        self.write_packet(TracePacket {
            track_descriptor: Some(descriptor),
            ..TracePacket::default()
        });
    }

    /// A process keeps the `name` that it is first given.
    pub fn process_track(&mut self, pid: u32, name: &str) -> TrackKey {
        let key = TrackKey {
            parent_uuid: NONE,
            name_iid: NONE,
            number: pid.into(),
        };
        self.define_track_once(key, || TrackDescriptor {
            process: Some(ProcessDescriptor {
                pid,
                process_name: name.into(),
            }),
            ..TrackDescriptor::default()
        });
        key
    }

    pub fn thread_track(&mut self, pid: u32, tid: u32, name: &str) -> TrackKey {
        let process = self.process_track(pid, name);
        let key = TrackKey {
            parent_uuid: self.tracks[&process].uuid,
            name_iid: NONE,
            number: tid.into(),
        };
        self.define_track_once(key, || TrackDescriptor {
            thread: Some(ThreadDescriptor {
                pid,
                tid,
                thread_name: name.into(),
            }),
            ..TrackDescriptor::default()
        });
        key
    }

    /// A graph under `parent`.
    pub fn counter_track(&mut self, parent: TrackKey, name: &str) -> TrackKey {
        let key = self.child_key(parent, name, 0);
        self.define_track_once(key, || TrackDescriptor {
            name: name.into(),
            counter: Some(()),
            ..TrackDescriptor::default()
        });
        key
    }

    /// A track of slices and instants under `parent`.
    pub fn slice_track(&mut self, parent: TrackKey, name: &str) -> TrackKey {
        self.lane_track(parent, name, 0)
    }

    /// One of several tracks of the same name. Slices that overlap without nesting need separate lanes.
    pub fn lane_track(&mut self, parent: TrackKey, name: &str, lane: usize) -> TrackKey {
        let key = self.child_key(parent, name, lane as u64 + 1);
        self.define_track_once(key, || TrackDescriptor {
            name: name.into(),
            ..TrackDescriptor::default()
        });
        key
    }

    fn child_key(&mut self, parent: TrackKey, name: &str, number: u64) -> TrackKey {
        TrackKey {
            parent_uuid: self.tracks[&parent].uuid,
            name_iid: self.intern(name),
            number,
        }
    }

    pub fn begin_slice(
        &mut self,
        track: TrackKey,
        time: u64,
        name: &str,
        argument: Option<DebugAnnotation>,
    ) {
        let name_iid = self.intern(name);
        let state = self.track_state(track);
        state.open_slices += 1;
        let event = TrackEvent {
            kind: schema::TYPE_SLICE_BEGIN,
            name_iid,
            track_uuid: state.uuid,
            debug_annotations: Vec::from_iter(argument),
            ..TrackEvent::default()
        };
        self.write_event(time, event);
    }

    /// Ends the track's innermost open slice, if there is one.
    pub fn end_slice(&mut self, track: TrackKey, time: u64) {
        let state = self.track_state(track);
        if state.open_slices == 0 {
            return;
        }
        state.open_slices -= 1;
        let event = TrackEvent {
            kind: schema::TYPE_SLICE_END,
            track_uuid: state.uuid,
            ..TrackEvent::default()
        };
        self.write_event(time, event);
    }

    pub fn end_open_slices(&mut self, track: TrackKey, time: u64) {
        for _ in 0..self.tracks[&track].open_slices {
            self.end_slice(track, time);
        }
    }

    pub fn end_open_slices_of_all_tracks(&mut self, time: u64) {
        let tracks: Vec<_> = self.tracks.keys().copied().collect();
        for track in tracks {
            self.end_open_slices(track, time);
        }
    }

    pub fn instant(
        &mut self,
        track: TrackKey,
        time: u64,
        name: &str,
        argument: Option<DebugAnnotation>,
    ) {
        let event = TrackEvent {
            kind: schema::TYPE_INSTANT,
            name_iid: self.intern(name),
            track_uuid: self.tracks[&track].uuid,
            debug_annotations: Vec::from_iter(argument),
            ..TrackEvent::default()
        };
        self.write_event(time, event);
    }

    pub fn counter_value(&mut self, track: TrackKey, time: u64, value: f64) {
        let event = TrackEvent {
            kind: schema::TYPE_COUNTER,
            track_uuid: self.tracks[&track].uuid,
            double_counter_value: Some(value),
            ..TrackEvent::default()
        };
        self.write_event(time, event);
    }

    fn track_state(&mut self, track: TrackKey) -> &mut TrackState {
        self.tracks
            .get_mut(&track)
            .expect("a key is handed out only for a defined track")
    }

    fn write_event(&mut self, time: u64, event: TrackEvent) {
        self.write_packet(TracePacket {
            timestamp: Some(time),
            track_event: Some(event),
            sequence_flags: schema::SEQ_NEEDS_INCREMENTAL_STATE,
            ..TracePacket::default()
        });
    }
}
