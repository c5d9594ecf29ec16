//! The fast way into a track, for plain entries and exits that come close together.
//!
//! It encodes into fixed buffers whose indices cannot overflow them, so that its state stays in
//! registers and nothing is checked but the time.

use super::operations::op;
use super::varint;
use crate::model::clock::Ticks;
use crate::model::ids::FunctionId;

/// Scratch space for [`Burst`]s.
pub struct BurstBuffers {
    ops: [u8; 1 << 16],
    times: [u8; 1 << 16],
}

impl BurstBuffers {
    pub fn boxed() -> Box<Self> {
        Box::new(Self {
            ops: [0; _],
            times: [0; _],
        })
    }
}

/// At most [`Burst::MOST_EVENTS`] events on their way into a track.
pub struct Burst<'a> {
    buffers: &'a mut BurstBuffers,
    ops_len: u16,
    times_len: u16,
    pub(crate) last: Ticks,
    pub(crate) last_stack: u32,
}

/// Appends a varint.
#[inline(always)]
fn put(buffer: &mut [u8; 1 << 16], len: &mut u16, mut value: u32) {
    while value >= 0x80 {
        buffer[usize::from(*len)] = value as u8 | 0x80;
        *len = len.wrapping_add(1);
        value >>= 7;
    }
    buffer[usize::from(*len)] = value as u8;
    *len = len.wrapping_add(1);
}

impl<'a> Burst<'a> {
    /// An event takes at most ten bytes of a buffer.
    pub const MOST_EVENTS: usize = 4096;

    #[inline(always)]
    pub(crate) fn new(buffers: &'a mut BurstBuffers, last: Ticks, last_stack: u32) -> Self {
        Self {
            buffers,
            ops_len: 0,
            times_len: 0,
            last,
            last_stack,
        }
    }

    /// Whether an event at `time` may come next: not before the last, and not long after it.
    #[inline(always)]
    pub fn accepts(&self, time: Ticks) -> bool {
        time.0.wrapping_sub(self.last.0) < 1 << 20
    }

    #[inline(always)]
    fn put_time(&mut self, time: Ticks) {
        put(
            &mut self.buffers.times,
            &mut self.times_len,
            time.0.wrapping_sub(self.last.0) as u32,
        );
        self.last = time;
    }

    #[inline(always)]
    pub fn enter(&mut self, time: Ticks, function: FunctionId, stack: u32) {
        self.put_time(time);
        put(
            &mut self.buffers.ops,
            &mut self.ops_len,
            op::ENTER as u32 + function.0,
        );
        put(
            &mut self.buffers.ops,
            &mut self.ops_len,
            varint::zigzag(stack.wrapping_sub(self.last_stack) as i32) as u32,
        );
        self.last_stack = stack;
    }

    #[inline(always)]
    pub fn exit(&mut self, time: Ticks) {
        self.put_time(time);
        put(&mut self.buffers.ops, &mut self.ops_len, op::EXIT as u32);
    }

    #[inline(always)]
    pub(crate) fn ops(&self) -> &[u8] {
        &self.buffers.ops[..self.ops_len.into()]
    }

    #[inline(always)]
    pub(crate) fn times(&self) -> &[u8] {
        &self.buffers.times[..self.times_len.into()]
    }
}
