//! An event of a perf.data file, and the layout of its records.

use taillight_perf::record::{Cursor, Origin, Sample};
use taillight_recording::{Sampler, SamplerId};

const IP: u64 = 1;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDRESS: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALL_CHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCHES: u64 = 1 << 11;
const REGISTERS: u64 = 1 << 12;
const STACK: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;
const SOFTWARE: u32 = 1;

pub struct Attr {
    pub name: Option<String>,
    kind: u32,
    config: u64,
    period: u64,
    fields: u64,
    read_format: u64,
    flags: u64,
    branch_format: u64,
    register_mask: u64,
}

impl Attr {
    /// Fields that an older, shorter one lacks are 0.
    pub fn new(bytes: &[u8]) -> Self {
        let word = |at: usize| {
            Cursor(bytes.get(at..).unwrap_or_default())
                .read_u64()
                .unwrap_or(0)
        };
        Self {
            name: None,
            kind: word(0) as u32,
            config: word(8),
            period: word(16),
            fields: word(24),
            read_format: word(32),
            flags: word(40),
            branch_format: word(72),
            register_mask: word(80),
        }
    }

    pub fn sampler(&self, id: SamplerId) -> Sampler {
        let usual = || taillight_perf::name_of(self.kind, self.config);
        let event = usual()
            .or_else(|| self.name.clone())
            .unwrap_or_else(|| format!("r{:x}", self.config));
        Sampler {
            id,
            event,
            is_clock: self.kind == SOFTWARE && self.config < 2,
            sees_kernel: self.flags & 1 << 5 == 0,
            ..Sampler::default()
        }
    }

    /// Whether a sample stands for a whole group, as with `-e '{a,b}:S'`.
    pub fn reads_group(&self) -> bool {
        self.fields & READ != 0 && self.read_format & 8 != 0
    }

    /// Reads the fields in `order` that it has, and returns the CPU too.
    fn origin(
        &self,
        cursor: &mut Cursor,
        order: &[u64],
        sample: &mut Sample,
    ) -> Option<(Origin, Option<u32>)> {
        let (mut origin, mut cpu) = (Origin::default(), None);
        for &field in order.iter().filter(|&field| self.fields & field != 0) {
            let word = cursor.read_u64()?;
            match field {
                IDENTIFIER | ID => origin.id = word,
                IP => sample.address = word,
                TID => (origin.pid, origin.tid) = (word as u32, (word >> 32) as u32),
                TIME => origin.time = word,
                CPU => cpu = Some(word as u32),
                PERIOD => sample.weight = word,
                _ => {}
            }
        }
        Some((origin, cpu))
    }

    /// The event's id in a record, where the events' layouts differ.
    pub fn identifier(&self, body: &[u8], is_sample: bool) -> Option<u64> {
        let word = if is_sample {
            body.first_chunk()
        } else {
            body.last_chunk()
        };
        match self.fields & IDENTIFIER {
            0 if is_sample => Some(self.head(&mut Cursor(body), &mut Sample::default())?.0.id),
            0 => Some(self.trailer(body)?.0.id),
            _ => word.copied().map(u64::from_le_bytes),
        }
    }

    pub fn head(&self, cursor: &mut Cursor, sample: &mut Sample) -> Option<(Origin, Option<u32>)> {
        sample.weight = if self.flags & 1 << 10 == 0 {
            self.period
        } else {
            1
        };
        self.origin(
            cursor,
            &[
                IDENTIFIER, IP, TID, TIME, ADDRESS, ID, STREAM_ID, CPU, PERIOD,
            ],
            sample,
        )
    }

    /// What ends a record that is not a sample.
    pub fn trailer(&self, body: &[u8]) -> Option<(Origin, Option<u32>)> {
        let order = if self.flags & 1 << 18 != 0 {
            &[TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER][..]
        } else {
            &[]
        };
        let bytes = 8 * order
            .iter()
            .filter(|&field| self.fields & field != 0)
            .count();
        self.origin(
            &mut Cursor(&body[body.len().checked_sub(bytes)?..]),
            order,
            &mut Sample::default(),
        )
    }

    /// Reads what follows the head of a sample.
    pub fn rest<'a>(&self, cursor: &mut Cursor<'a>, sample: &mut Sample<'a>) -> Option<()> {
        let has = |field| self.fields & field != 0;
        if has(READ) {
            let words = |bits: u64| u64::from((self.read_format & bits).count_ones());
            let values = if self.reads_group() {
                cursor.read_u64()?
            } else {
                1
            };
            cursor.bytes(
                values
                    .checked_mul(8 + 8 * words(4 | 16))?
                    .checked_add(8 * words(1 | 2))?,
            )?;
        }
        if has(CALL_CHAIN) {
            sample.read_chain(cursor)?;
        }
        if has(RAW) {
            let bytes = cursor.read_u32()?;
            cursor.bytes(bytes.into())?;
        }
        if has(BRANCHES) {
            let bytes = cursor
                .read_u64()?
                .checked_mul(if self.branch_format & 1 << 19 != 0 {
                    32
                } else {
                    24
                })?;
            cursor.bytes(bytes.checked_add(if self.branch_format & 1 << 17 != 0 {
                8
            } else {
                0
            })?)?;
        }
        if has(REGISTERS) && has(STACK) {
            sample.read_registers(cursor, self.register_mask)?;
            sample.read_stack(cursor)?;
        }
        Some(())
    }
}
