//! Reads the events of one CTF stream: a file of packets that one CPU wrote to one channel.
//!
//! A stream also tracks where LTTng lost events. Each packet has a running count of discarded events
//! and a sequence number, so a loss is known only to the packet, and not by which thread.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::decoder::{Decoder, PADDING_BYTES};
use super::layout::{Scope, Slot};
use super::metadata::{Channel, EventClass, Metadata, NS_PER_SECOND};

const PACKET_MAGIC: u64 = 0xc1fc_1fc1;
const MAX_PACKET_BYTES: u64 = 1 << 30;
/// A packet's header and context lie within this many bytes.
const MAX_PACKET_HEAD_BYTES: u64 = 4096;
/// LTTng discards an event that does not fit at the end of a packet, but may still fit a smaller one
/// afterwards. So a packet's loss is taken to begin this far before the packet's end.
const LOSS_MARGIN_BITS: usize = 8 * 256;

/// The thread that wrote an event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

/// Events that LTTng discarded.
#[derive(Clone, Copy)]
struct Loss {
    until_ns: u64,
    events: u64,
}

/// The rest of the stream cannot be decoded.
struct Damaged;

/// A cursor over a stream's events. The public fields describe the current event.
pub struct Stream<'a> {
    pub path: PathBuf,
    /// Holds the values of the current event's fields.
    pub decoder: Decoder,
    /// In nanoseconds. Never goes back.
    pub time: u64,
    pub channel: &'a Channel,
    pub is_damaged: bool,
    /// Events may be missing up to this time.
    pub lossy_until: u64,
    /// Discarded events that have not been charged to a thread yet.
    pub lost_events: u64,

    metadata: &'a Metadata,
    cpu: u32,
    /// A loss that the current packet reports, until the cursor nears the packet's end.
    loss_at_packet_end: Option<Loss>,
    /// A loss that the cursor has reached, until [`Self::advance`] publishes it.
    loss_reached: Option<Loss>,
    event_id_slot: Option<Slot>,
    next_packet_offset: u64,
    /// `events_discarded` and `packet_seq_num` of the latest packet.
    events_discarded: Option<u64>,
    sequence_number: Option<u64>,
}

impl<'a> Stream<'a> {
    /// The cursor starts before the first event.
    pub fn new(path: PathBuf, metadata: &'a Metadata) -> Self {
        Self {
            path,
            decoder: Decoder {
                values: vec![0; metadata.compiler.slot_count()],
                ..Decoder::default()
            },
            time: 0,
            channel: &metadata.channels[0],
            is_damaged: false,
            lossy_until: 0,
            lost_events: 0,
            metadata,
            cpu: 0,
            loss_at_packet_end: None,
            loss_reached: None,
            event_id_slot: metadata.compiler.find_slot(Scope::EventHeader, "id"),
            next_packet_offset: 0,
            events_discarded: None,
            sequence_number: None,
        }
    }

    /// The current event's thread. If the trace has no tids, each CPU stands for one thread.
    #[inline(always)]
    pub fn task(&self) -> TaskId {
        let pid = match self.channel.pid {
            Some(slot) => self.decoder.values[slot] as u32,
            None => self.metadata.env.integer("vpid").unwrap_or(0) as u32,
        };
        let tid = match self.channel.tid {
            Some(slot) => self.decoder.values[slot] as u32,
            None => self.cpu.wrapping_add(1),
        };
        TaskId { pid, tid }
    }

    /// Moves to the next event, and returns its class. `None` at the end of the file or at damage.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<&'a EventClass> {
        if self.loss_at_packet_end.is_some()
            && self.decoder.bit + LOSS_MARGIN_BITS >= self.decoder.end_bit
        {
            self.reach_loss_at_packet_end();
        }
        let next = self.decode_event();
        if let Some(loss) = self.loss_reached.take() {
            self.lossy_until = self.lossy_until.max(loss.until_ns);
            self.lost_events = self.lost_events.saturating_add(loss.events);
        }
        match next {
            Ok(class) => class,
            Err(Damaged) => {
                self.is_damaged = true;
                self.lossy_until = u64::MAX;
                None
            }
        }
    }

    #[inline(always)]
    fn decode_event(&mut self) -> Result<Option<&'a EventClass>, Damaged> {
        while self.decoder.bit >= self.decoder.end_bit {
            if !self.next_packet()? {
                return Ok(None);
            }
        }
        let start = self.decoder.bit;
        let channel = self.channel;
        self.decoder.decode(&channel.event_header).ok_or(Damaged)?;
        let id = self
            .event_id_slot
            .map_or(0, |slot| self.decoder.values[slot] as usize);
        let Some(Some(class)) = channel.classes.get(id) else {
            return Err(Damaged);
        };
        self.decoder.decode(&class.layout).ok_or(Damaged)?;
        // An event of no size would repeat for ever.
        if self.decoder.bit <= start {
            return Err(Damaged);
        }
        self.time = self.cycles_to_ns(self.decoder.clock).max(self.time);
        Ok(Some(class))
    }

    /// Loads the next packet, and returns whether there was one. The file is opened anew each time,
    /// because a trace may have thousands of streams.
    #[cold]
    fn next_packet(&mut self) -> Result<bool, Damaged> {
        self.reach_loss_at_packet_end();
        let file = File::open(&self.path).map_err(|_| Damaged)?;
        let file_bytes = file.metadata().map_err(|_| Damaged)?.len();
        let bytes_left = file_bytes.saturating_sub(self.next_packet_offset);
        if bytes_left == 0 {
            return Ok(false);
        }
        self.load(&file, bytes_left.min(MAX_PACKET_HEAD_BYTES))?;
        self.decode_packet_head()?;

        let packet_bytes = self
            .packet_field("packet_size")
            .map_or(bytes_left, |bits| bits / 8);
        if !(1..=MAX_PACKET_BYTES).contains(&packet_bytes) {
            return Err(Damaged);
        }
        let content_bits = self
            .packet_field("content_size")
            .unwrap_or(8 * packet_bytes);
        if !(self.decoder.bit as u64..=8 * packet_bytes).contains(&content_bits) {
            return Err(Damaged);
        }
        // The events of a truncated packet are read as far as they go.
        let content_bytes = content_bits.div_ceil(8);
        self.load(&file, content_bytes.min(bytes_left))?;
        self.is_damaged |= content_bytes > bytes_left;
        self.decoder.end_bit = self.decoder.end_bit.min(content_bits as usize);
        self.next_packet_offset += packet_bytes;

        if let Some(cycles) = self.packet_field("timestamp_begin") {
            self.decoder.clock = cycles;
        }
        self.cpu = self.packet_field("cpu_id").unwrap_or(0) as u32;
        self.detect_losses();
        Ok(true)
    }

    /// Reads the first `bytes` of the next packet into the decoder.
    fn load(&mut self, file: &File, bytes: u64) -> Result<(), Damaged> {
        let bytes = bytes as usize;
        self.decoder.packet.resize(bytes + PADDING_BYTES, 0);
        self.decoder.end_bit = 8 * bytes;
        file.read_exact_at(&mut self.decoder.packet[..bytes], self.next_packet_offset)
            .map_err(|_| Damaged)
    }

    /// Decodes the packet's header, which names the channel, and then the channel's packet context.
    fn decode_packet_head(&mut self) -> Result<(), Damaged> {
        self.decoder.bit = 0;
        self.decoder
            .decode(&self.metadata.packet_header)
            .ok_or(Damaged)?;
        if self
            .packet_field("magic")
            .is_some_and(|magic| magic != PACKET_MAGIC)
        {
            return Err(Damaged);
        }
        let channel_id = self.packet_field("stream_id");
        let mut channels = self.metadata.channels.iter();
        self.channel = channels
            .find(|channel| channel_id.is_none_or(|id| id == channel.id))
            .ok_or(Damaged)?;
        self.decoder
            .decode(&self.channel.packet_context)
            .ok_or(Damaged)
    }

    /// A field of the current packet's header or context, if the trace has that field.
    fn packet_field(&self, name: &str) -> Option<u64> {
        let slot = self.metadata.compiler.find_slot(Scope::Packet, name)?;
        Some(self.decoder.values[slot])
    }

    /// Compares the counters of a packet that was just loaded with the previous packet's.
    fn detect_losses(&mut self) {
        let discarded = self.packet_field("events_discarded");
        let sequence_number = self.packet_field("packet_seq_num");

        let discarded_before = match self.events_discarded {
            Some(count) => count,
            // The file starts in the middle of a stream, so its count includes earlier losses.
            None if sequence_number > Some(0) => discarded.unwrap_or(0),
            None => 0,
        };
        let events = discarded.unwrap_or(0).saturating_sub(discarded_before);
        if events > 0 {
            let until_ns = self.cycles_to_ns(self.packet_field("timestamp_end").unwrap_or(0));
            self.loss_at_packet_end = Some(Loss { until_ns, events });
        }

        // Whole packets are missing. They held an unknown number of events, and at least one.
        if let Some(previous) = self.sequence_number
            && sequence_number != Some(previous.wrapping_add(1))
        {
            let until_ns = self.cycles_to_ns(self.decoder.clock);
            self.reach_loss(Loss {
                until_ns,
                events: 1,
            });
        }
        self.events_discarded = discarded;
        self.sequence_number = sequence_number;
    }

    fn reach_loss_at_packet_end(&mut self) {
        if let Some(loss) = self.loss_at_packet_end.take() {
            self.reach_loss(loss);
        }
    }

    fn reach_loss(&mut self, mut loss: Loss) {
        if let Some(earlier) = self.loss_reached {
            loss.until_ns = loss.until_ns.max(earlier.until_ns);
            loss.events = loss.events.saturating_add(earlier.events);
        }
        self.loss_reached = Some(loss);
    }

    /// The result fits an `i64`, even in a damaged trace.
    fn cycles_to_ns(&self, cycles: u64) -> u64 {
        let ns = match self.metadata.clock_hz {
            NS_PER_SECOND => cycles,
            hz => (u128::from(cycles) * u128::from(NS_PER_SECOND) / u128::from(hz)) as u64,
        };
        ns.min(i64::MAX as u64)
    }
}
