//! One file of packets, which holds what one CPU wrote to one channel.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::layout::Decoding;
use super::metadata::{Channel, Class, Metadata};

const MAGIC: u64 = 0xc1fc_1fc1;
const LARGEST_PACKET: u64 = 1 << 30;
/// A packet's header and context lie within this many bytes.
const HEAD_BYTES: u64 = 4096;
/// LTTng discards what does not fit at the end of a packet, and may still fit a smaller event after it.
const SUSPECT_BITS: usize = 8 * 256;

pub struct Stream<'a> {
    pub path: PathBuf,
    pub metadata: &'a Metadata,
    /// The event at hand.
    pub at: Decoding,
    pub time: u64,
    pub channel: &'a Channel,
    pub cpu: u32,
    pub is_damaged: bool,
    /// Events may be missing up to this time.
    pub blind_until: u64,
    /// Discarded events that no thread has been told of.
    pub lost: u64,
    /// The end and the count of a loss that comes with the event at hand, and of one at this packet's end.
    due: Option<(u64, u64)>,
    ahead: Option<(u64, u64)>,
    id_slot: Option<usize>,
    offset: u64,
    discarded: Option<u64>,
    sequence: Option<u64>,
}

impl<'a> Stream<'a> {
    pub fn new(path: PathBuf, metadata: &'a Metadata) -> Self {
        Self {
            path,
            metadata,
            at: Decoding {
                values: vec![0; metadata.slots.count()],
                ..Decoding::default()
            },
            time: 0,
            channel: &metadata.channels[0],
            cpu: 0,
            is_damaged: false,
            blind_until: 0,
            lost: 0,
            due: None,
            ahead: None,
            id_slot: metadata.slots.find("header", "id"),
            offset: 0,
            discarded: None,
            sequence: None,
        }
    }

    fn nanoseconds(&self, cycles: u64) -> u64 {
        let ns = match self.metadata.hertz {
            1_000_000_000 => cycles,
            hertz => (u128::from(cycles) * 1_000_000_000 / u128::from(hertz)) as u64,
        };
        ns.min(i64::MAX as u64)
    }

    fn fill(&mut self, file: &File, bytes: u64) -> Option<()> {
        self.at.packet.resize(bytes as usize + 8, 0);
        self.at.end_bit = 8 * bytes as usize;
        file.read_exact_at(&mut self.at.packet[..bytes as usize], self.offset)
            .ok()
    }

    fn fact(&self, name: &str) -> Option<u64> {
        self.metadata
            .slots
            .find("packet", name)
            .map(|slot| self.at.values[slot])
    }

    fn defer(&mut self, loss: Option<(u64, u64)>) {
        self.due = [self.due, loss]
            .into_iter()
            .flatten()
            .reduce(|a, b| (a.0.max(b.0), a.1.saturating_add(b.1)));
    }

    /// `Some(false)` at the end of the file. A file is open only meanwhile, since a trace may have thousands.
    #[cold]
    fn next_packet(&mut self) -> Option<bool> {
        let passed = self.ahead.take();
        self.defer(passed);
        let file = File::open(&self.path).ok()?;
        let left = file.metadata().ok()?.len().saturating_sub(self.offset);
        if left == 0 {
            return Some(false);
        }
        self.at.bit = 0;
        self.fill(&file, left.min(HEAD_BYTES))?;
        self.at
            .decode(&self.metadata.packet_header)
            .filter(|()| self.fact("magic").is_none_or(|magic| magic == MAGIC))?;
        self.channel = self
            .metadata
            .channels
            .iter()
            .find(|it| self.fact("stream_id").is_none_or(|id| id == it.id))?;
        self.at.decode(&self.channel.packet)?;
        let size = self.fact("packet_size").map_or(left, |bits| bits / 8);
        let bits = self.fact("content_size").unwrap_or(size.saturating_mul(8));
        (size <= LARGEST_PACKET && (self.at.bit as u64..=8 * size).contains(&bits) && size > 0)
            .then_some(())?;
        self.fill(&file, bits.div_ceil(8).min(left))?;
        self.is_damaged |= bits.div_ceil(8) > left;
        (self.at.end_bit, self.offset) = (self.at.end_bit.min(bits as usize), self.offset + size);
        (self.at.clock, self.cpu) = (
            self.fact("timestamp_begin").unwrap_or(self.at.clock),
            self.fact("cpu_id").unwrap_or(0) as u32,
        );

        let (discarded, sequence) = (self.fact("events_discarded"), self.fact("packet_seq_num"));
        // A file that starts in the middle of a stream counts losses from before its time.
        let before = std::mem::replace(&mut self.discarded, discarded)
            .or(discarded.filter(|_| sequence > Some(0)));
        let lost = discarded.unwrap_or(0).saturating_sub(before.unwrap_or(0));
        self.ahead = (lost > 0).then(|| {
            (
                self.nanoseconds(self.fact("timestamp_end").unwrap_or(0)),
                lost,
            )
        });
        if std::mem::replace(&mut self.sequence, sequence)
            .is_some_and(|last| Some(last.wrapping_add(1)) != sequence)
        {
            self.defer(Some((self.nanoseconds(self.at.clock), 1)));
        }
        Some(true)
    }

    #[inline(always)]
    fn try_advance(&mut self) -> Option<Option<&'a Class>> {
        while self.at.bit >= self.at.end_bit {
            if !self.next_packet()? {
                return Some(None);
            }
        }
        let (start, channel) = (self.at.bit, self.channel);
        self.at.decode(&channel.header)?;
        let class = channel
            .classes
            .get(self.id_slot.map_or(0, |slot| self.at.values[slot] as usize))?
            .as_ref()?;
        self.at
            .decode(&class.layout)
            .filter(|()| self.at.bit > start)?;
        self.time = self.nanoseconds(self.at.clock).max(self.time);
        Some(Some(class))
    }

    /// Moves past the event at hand to the next, if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> Option<&'a Class> {
        if self.ahead.is_some() && self.at.bit + SUSPECT_BITS >= self.at.end_bit {
            let near = self.ahead.take();
            self.defer(near);
        }
        let next = self.try_advance();
        self.is_damaged |= next.is_none();
        if let Some((until, events)) = self.due.take() {
            (self.blind_until, self.lost) = (
                self.blind_until.max(until),
                self.lost.saturating_add(events),
            );
        }
        if next.is_none() {
            self.blind_until = u64::MAX;
        }
        next.flatten()
    }
}
