//! Reads a CTF trace's `metadata` file, and works out how to decode the trace's packets and what
//! each of LTTng-UST's events means.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::layout::{Compiler, Field, Layout, Scope, Slot, slot_of};
use super::types::{Block, Document};
use super::{json, tsdl};
use crate::error::{Error, refuse};

pub const NS_PER_SECOND: u64 = 1_000_000_000;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_CHANNELS: usize = 256;
const MAX_EVENT_CLASSES: usize = 1 << 16;

// The header of each packet of a metadata file, from section 7.1 of the CTF specification.
const PACKET_MAGIC: [u8; 4] = 0x75d1_1d57_u32.to_le_bytes();
const PACKET_HEADER_BYTES: usize = 37;
/// CTF 2 pads that header. The major version is its last byte but one.
const CTF_2_PACKET_HEADER_BYTES: usize = 44;
const CONTENT_SIZE_OFFSET: usize = 24;
const PACKET_SIZE_OFFSET: usize = 28;

/// What a big-endian packet's magic number becomes when it is decoded as UTF-8.
const BIG_ENDIAN_MAGIC_AS_TEXT: &str = "u\u{fffd}\x1dW";

/// What an event tells the importer.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    FunctionEntry {
        address: Slot,
    },
    /// The exits of `liblttng-ust-cyg-profile-fast` have no address.
    FunctionExit {
        address: Option<Slot>,
    },
    ModuleLoad,
    ModuleBuildId,
    Other,
}

/// One kind of event.
pub struct EventClass {
    /// As `provider:event`.
    pub name: String,
    pub meaning: Meaning,
    /// All that follows the event's header: the channel's context, the event's own, and the payload.
    pub layout: Layout,
    /// The index in `layout.fields` at which the payload starts.
    payload_start: usize,
}

impl EventClass {
    pub fn payload(&self) -> &[Field] {
        &self.layout.fields[self.payload_start..]
    }
}

/// A perf counter whose value every event of a channel carries.
pub struct Counter {
    /// As perf spells it.
    pub name: String,
    pub slot: Slot,
}

/// An LTTng channel, which TSDL declares in a `stream` block.
pub struct Channel {
    pub id: u64,
    pub packet_context: Layout,
    pub event_header: Layout,
    /// Indexed by the id in an event's header.
    pub classes: Vec<Option<EventClass>>,
    // These contexts are present only if the user asked for them with `lttng add-context`.
    pub pid: Option<Slot>,
    pub tid: Option<Slot>,
    pub thread_name: Option<Slot>,
    pub counters: Vec<Counter>,
}

/// All that is needed to decode the streams of one trace.
pub struct Metadata {
    /// Knows the slot of every field in the layouts.
    pub compiler: Compiler,
    pub packet_header: Layout,
    /// Never empty.
    pub channels: Vec<Channel>,
    /// The `env` block, which names the host and the session.
    pub env: Block,
    /// Why the end of the file could not be parsed. The declarations before that point are used.
    pub parse_error: Option<String>,
    pub clock_hz: u64,
}

impl Metadata {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path)?;
        let Document { mut blocks, error } = match text.starts_with(json::RECORD_SEPARATOR) {
            true => json::parse(&text).map_err(unreadable)?,
            false => tsdl::parse(&text),
        };
        let trace = take_block(&mut blocks, "trace");
        let env = take_block(&mut blocks, "env");
        let clock = take_block(&mut blocks, "clock");
        let streams: Vec<_> = blocks
            .iter()
            .filter(|block| block.kind == "stream")
            .collect();

        let declares_big_endian = trace.text("byte_order").is_some_and(|order| order != "le");
        if declares_big_endian || text.starts_with(BIG_ENDIAN_MAGIC_AS_TEXT) {
            return refuse("it is from a big-endian machine, which is not supported");
        }
        if env.text("domain") == Some("kernel") {
            return refuse(
                "it is a trace of LTTng's kernel tracer, and only those of LTTng-UST are supported",
            );
        }
        if streams.is_empty() {
            return Err(unreadable(error.unwrap_or("it defines no stream".into())));
        }
        if streams.len() > MAX_CHANNELS {
            return refuse(format!(
                "it has more channels than the limit of {MAX_CHANNELS}"
            ));
        }

        let mut compiler = Compiler::default();
        let mut packet_header = Layout::default();
        compiler
            .append(&mut packet_header, Scope::Packet, trace.ty("packet.header"))
            .map_err(unreadable)?;
        let mut channels = Vec::new();
        for stream in streams {
            channels.push(compile_channel(stream, &blocks, &mut compiler).map_err(unreadable)?);
        }
        Ok(Self {
            compiler,
            packet_header,
            channels,
            env,
            parse_error: error,
            clock_hz: clock
                .integer("freq")
                .map_or(NS_PER_SECOND, |hz| hz.max(1) as u64),
        })
    }
}

fn unreadable(cause: String) -> Error {
    Error::Refused(format!("its metadata cannot be read: {cause}"))
}

/// The file's text, which is either plain or split into packets.
fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return refuse(format!(
            "its metadata is larger than the limit of {MAX_FILE_BYTES} bytes"
        ));
    }
    let mut rest = bytes.as_slice();
    let mut unpacked = Vec::new();
    while rest.len() >= PACKET_HEADER_BYTES && rest.starts_with(&PACKET_MAGIC) {
        let header_bytes = match rest[PACKET_HEADER_BYTES - 2] {
            2 => CTF_2_PACKET_HEADER_BYTES.min(rest.len()),
            _ => PACKET_HEADER_BYTES,
        };
        let size_at = |offset: usize| {
            let bits = u32::from_le_bytes(std::array::from_fn(|index| rest[offset + index]));
            (bits as usize / 8).clamp(header_bytes, rest.len())
        };
        let content_end = size_at(CONTENT_SIZE_OFFSET);
        let packet_end = size_at(PACKET_SIZE_OFFSET).max(content_end);
        unpacked.extend(&rest[header_bytes..content_end]);
        rest = &rest[packet_end..];
    }
    let text = if unpacked.is_empty() { bytes } else { unpacked };
    Ok(String::from_utf8_lossy(&text).into())
}

/// Removes and returns the first block of `kind`, or else returns an empty block.
fn take_block(blocks: &mut Vec<Block>, kind: &str) -> Block {
    match blocks.iter().position(|block| block.kind == kind) {
        Some(index) => blocks.remove(index),
        None => Block::default(),
    }
}

/// Compiles the `stream` block, and the events among `blocks` that belong to it.
fn compile_channel(
    stream: &Block,
    blocks: &[Block],
    compiler: &mut Compiler,
) -> Result<Channel, String> {
    let id = stream.integer("id").unwrap_or(0);
    let mut packet_context = Layout::default();
    compiler.append(
        &mut packet_context,
        Scope::Packet,
        stream.ty("packet.context"),
    )?;
    let mut event_header = Layout::default();
    compiler.append(
        &mut event_header,
        Scope::EventHeader,
        stream.ty("event.header"),
    )?;
    let mut context = Layout::default();
    compiler.append(
        &mut context,
        Scope::ChannelContext,
        stream.ty("event.context"),
    )?;

    let mut classes = Vec::new();
    for event in blocks {
        if event.kind != "event" || event.integer("stream_id").unwrap_or(0) != id {
            continue;
        }
        let class = compile_event(event, stream, compiler)?;
        let index = match usize::try_from(event.integer("id").unwrap_or(0)) {
            Ok(index) if index < MAX_EVENT_CLASSES => index,
            _ => {
                return Err(format!(
                    "an event's id is past the limit of {MAX_EVENT_CLASSES}"
                ));
            }
        };
        if index >= classes.len() {
            classes.resize_with(index + 1, || None);
        }
        classes[index] = Some(class);
    }
    Ok(Channel {
        id: id as u64,
        packet_context,
        event_header,
        classes,
        pid: slot_of(&context.fields, "vpid"),
        tid: slot_of(&context.fields, "vtid"),
        thread_name: slot_of(&context.fields, "procname"),
        counters: context.fields.iter().filter_map(as_counter).collect(),
    })
}

fn compile_event(
    event: &Block,
    stream: &Block,
    compiler: &mut Compiler,
) -> Result<EventClass, String> {
    let mut layout = Layout::default();
    compiler.append(
        &mut layout,
        Scope::ChannelContext,
        stream.ty("event.context"),
    )?;
    compiler.append(&mut layout, Scope::EventContext, event.ty("context"))?;
    let payload_start = layout.fields.len();
    compiler.append(&mut layout, Scope::Payload, event.ty("fields"))?;
    let name = event.text("name").unwrap_or_default();
    Ok(EventClass {
        name: name.into(),
        meaning: meaning_of(name, &layout.fields[payload_start..]),
        layout,
        payload_start,
    })
}

fn meaning_of(event_name: &str, payload: &[Field]) -> Meaning {
    let Some(name) = event_name.strip_prefix("lttng_ust_") else {
        return Meaning::Other;
    };
    let address = slot_of(payload, "addr");
    match name {
        "cyg_profile:func_entry" | "cyg_profile_fast:func_entry" => match address {
            Some(address) => Meaning::FunctionEntry { address },
            None => Meaning::Other,
        },
        "cyg_profile:func_exit" | "cyg_profile_fast:func_exit" => Meaning::FunctionExit { address },
        "statedump:bin_info" | "lib:load" | "dl:dlopen" | "dl:dlmopen" => Meaning::ModuleLoad,
        "statedump:build_id" | "lib:build_id" | "dl:build_id" => Meaning::ModuleBuildId,
        _ => Meaning::Other,
    }
}

/// Recognises a context field such as `perf_thread_cpu_cycles`.
fn as_counter(field: &Field) -> Option<Counter> {
    let name = field.name.strip_prefix("perf_thread_")?;
    Some(Counter {
        name: name.replace('_', "-").replace("cpu-cycles", "cycles"),
        slot: field.slot,
    })
}
