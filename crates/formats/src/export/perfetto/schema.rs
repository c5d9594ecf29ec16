//! The few messages of Perfetto's trace format that the export writes. Names and field numbers are
//! those of Perfetto's `perfetto_trace.proto`.

use prost::Message;

/// A trace is a message whose only field, with this number, is a list of [`TracePacket`]s.
pub const TRACE_PACKET_FIELD: u32 = 1;

// Values of `TrackEvent::kind`.
pub const TYPE_SLICE_BEGIN: i32 = 1;
pub const TYPE_SLICE_END: i32 = 2;
pub const TYPE_INSTANT: i32 = 3;
pub const TYPE_COUNTER: i32 = 4;

// Bits of `TracePacket::sequence_flags`. The "incremental state" is the table of interned names.
pub const SEQ_INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const SEQ_NEEDS_INCREMENTAL_STATE: u32 = 2;

/// Holds one event, interned name or description of a track.
#[derive(Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned_data: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    pub track_descriptor: Option<TrackDescriptor>,
}

/// The start or end of a slice, an instant, or a counter's value.
#[derive(Message)]
pub struct TrackEvent {
    /// `type` in Perfetto's schema.
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "10")]
    pub name_iid: u64,
    #[prost(uint64, tag = "11")]
    pub track_uuid: u64,
    #[prost(message, repeated, tag = "4")]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(double, optional, tag = "44")]
    pub double_counter_value: Option<f64>,
}

/// An argument that Perfetto shows with an event.
#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(string, tag = "10")]
    pub name: String,
    #[prost(string, tag = "6")]
    pub string_value: String,
}

/// Defines names that later events refer to by number.
#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<EventName>,
}

/// A name and its interning id.
#[derive(Message)]
pub struct EventName {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

/// Defines one row of Perfetto's timeline.
#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub parent_uuid: u64,
    /// An empty `CounterDescriptor`, whose presence makes the track a graph.
    #[prost(message, optional, tag = "8")]
    pub counter: Option<()>,
}

/// Marks a track as a process's.
#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "6")]
    pub process_name: String,
}

/// Marks a track as a thread's.
#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, required, tag = "1")]
    pub pid: u32,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub thread_name: String,
}
