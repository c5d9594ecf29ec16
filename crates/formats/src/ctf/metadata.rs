//! What a trace's metadata says of its packets and events.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::layout::{Layout, Slots};
use super::tsdl::{self, Block};
use crate::{Error, refuse};

const LARGEST: u64 = 64 << 20;
const PACKET_MAGIC: [u8; 4] = 0x75d1_1d57_u32.to_le_bytes();
const PACKET_HEADER_BYTES: usize = 37;
const MOST_EVENTS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// Each with the slot of the function's address.
    Enter(usize),
    Exit(Option<usize>),
    Load,
    BuildId,
    Other,
}

pub struct Class {
    pub name: String,
    pub meaning: Meaning,
    /// The stream's context, the event's own, and then the fields from `payload` on.
    pub layout: Layout,
    pub payload: usize,
}

pub struct Channel {
    pub id: u64,
    pub packet: Layout,
    pub header: Layout,
    /// By id.
    pub classes: Vec<Option<Class>>,
    /// The slots of the pid, the tid and the thread's name.
    pub who: [Option<usize>; 3],
    /// The name and slot of each perf counter.
    pub counters: Vec<(String, usize)>,
}

pub struct Metadata {
    pub slots: Slots,
    pub packet_header: Layout,
    pub channels: Vec<Channel>,
    pub env: Block,
    /// What is wrong with its end.
    pub error: Option<String>,
    pub hertz: u64,
}

fn text_of(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(LARGEST + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        return refuse(format!(
            "its metadata is larger than the limit of {LARGEST} bytes"
        ));
    }
    let (mut rest, mut text) = (bytes.as_slice(), Vec::new());
    while let Some(header) = rest
        .first_chunk::<PACKET_HEADER_BYTES>()
        .filter(|it| it.starts_with(&PACKET_MAGIC))
    {
        let size = |at: usize| {
            (u32::from_le_bytes(std::array::from_fn(|byte| header[at + byte])) as usize / 8)
                .clamp(PACKET_HEADER_BYTES, rest.len())
        };
        text.extend(&rest[PACKET_HEADER_BYTES..size(24)]);
        rest = &rest[size(28).max(size(24))..];
    }
    Ok(String::from_utf8_lossy(if text.is_empty() { &bytes } else { &text }).into())
}

fn channel(stream: &Block, blocks: &[Block], slots: &mut Slots) -> Result<Channel, String> {
    let id = stream.number("id").unwrap_or(0);
    let (mut packet, mut header, mut context, mut classes) = (
        Layout::default(),
        Layout::default(),
        Layout::default(),
        Vec::new(),
    );
    slots.extend(&mut packet, "packet", stream.types.get("packet.context"))?;
    slots.extend(&mut header, "header", stream.types.get("event.header"))?;
    slots.extend(&mut context, "context", stream.types.get("event.context"))?;
    for event in blocks
        .iter()
        .filter(|it| it.kind == "event" && it.number("stream_id").unwrap_or(0) == id)
    {
        let mut layout = Layout::default();
        slots.extend(&mut layout, "context", stream.types.get("event.context"))?;
        slots.extend(&mut layout, "own", event.types.get("context"))?;
        let (payload, name) = (
            layout.fields.len(),
            event.values.get("name").cloned().unwrap_or_default(),
        );
        slots.extend(&mut layout, "payload", event.types.get("fields"))?;
        let address = layout.fields[payload..]
            .iter()
            .find(|field| field.0 == "addr")
            .map(|field| field.1);
        let meaning = match (
            name.strip_prefix("lttng_ust_")
                .and_then(|name| name.split_once(':')),
            address,
        ) {
            (Some(("cyg_profile" | "cyg_profile_fast", "func_entry")), Some(slot)) => {
                Meaning::Enter(slot)
            }
            (Some(("cyg_profile" | "cyg_profile_fast", "func_exit")), _) => Meaning::Exit(address),
            (
                Some(("statedump", "bin_info") | ("lib", "load") | ("dl", "dlopen" | "dlmopen")),
                _,
            ) => Meaning::Load,
            (Some(("statedump" | "lib" | "dl", "build_id")), _) => Meaning::BuildId,
            _ => Meaning::Other,
        };
        let index = usize::try_from(event.number("id").unwrap_or(0))
            .ok()
            .filter(|&index| index < MOST_EVENTS);
        let index =
            index.ok_or_else(|| format!("an event's id is past the limit of {MOST_EVENTS}"))?;
        classes.resize_with(classes.len().max(index + 1), || None);
        classes[index] = Some(Class {
            name,
            meaning,
            layout,
            payload,
        });
    }
    let who = ["vpid", "vtid", "procname"].map(|name| {
        context
            .fields
            .iter()
            .find(|field| field.0 == name)
            .map(|field| field.1)
    });
    let counter = |(name, slot, _): &(String, usize, _)| {
        Some((
            name.strip_prefix("perf_thread_")?
                .replace('_', "-")
                .replace("cpu-cycles", "cycles"),
            *slot,
        ))
    };
    Ok(Channel {
        id: id as u64,
        packet,
        header,
        classes,
        who,
        counters: context.fields.iter().filter_map(counter).collect(),
    })
}

pub fn read(path: &Path) -> Result<Metadata, Error> {
    const MOST_CHANNELS: usize = 256;
    let text = text_of(path)?;
    if text.starts_with('\x1e') {
        return refuse("it is in CTF 2, which is not supported. Have LTTng write CTF 1.8");
    }
    let (mut blocks, error) = tsdl::parse(&text);
    let mut take = |kind: &str| {
        blocks
            .iter()
            .position(|block| block.kind == kind)
            .map(|at| blocks.remove(at))
            .unwrap_or_default()
    };
    let (trace, env, clock) = (take("trace"), take("env"), take("clock"));
    let streams: Vec<_> = blocks
        .iter()
        .filter(|block| block.kind == "stream")
        .collect();
    if text.starts_with("u\u{fffd}\x1dW")
        || trace
            .values
            .get("byte_order")
            .is_some_and(|order| order != "le")
    {
        return refuse("it is from a big-endian machine, which is not supported");
    } else if env
        .values
        .get("domain")
        .is_some_and(|domain| domain == "kernel")
    {
        return refuse(
            "it is a trace of LTTng's kernel tracer, and only those of LTTng-UST are supported",
        );
    } else if streams.is_empty() {
        return refuse(format!(
            "its metadata cannot be read: {}",
            error.as_deref().unwrap_or("it defines no stream")
        ));
    } else if streams.len() > MOST_CHANNELS {
        return refuse(format!(
            "it has more channels than the limit of {MOST_CHANNELS}"
        ));
    }
    let (mut slots, mut packet_header) = (Slots::default(), Layout::default());
    let channels = slots
        .extend(
            &mut packet_header,
            "packet",
            trace.types.get("packet.header"),
        )
        .and_then(|()| {
            streams
                .iter()
                .map(|stream| channel(stream, &blocks, &mut slots))
                .collect()
        });
    let channels = channels.or_else(|why| refuse(format!("its metadata cannot be read: {why}")))?;
    Ok(Metadata {
        slots,
        packet_header,
        channels,
        env,
        error,
        hertz: clock.number("freq").unwrap_or(1_000_000_000).max(1) as u64,
    })
}
