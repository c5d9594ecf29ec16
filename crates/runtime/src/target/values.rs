//! Reads the arguments and return values that `--value` names.
//!
//! The kernel reads whatever a pointer leads to, so a bad pointer gives an error and no signal.

use core::sync::atomic::Ordering::Relaxed;

use super::process::now;
use super::stubs::HOST;
use super::writer::Writer;
use super::{arch, sys};
use crate::abi::{Memory, TEXT_BYTES, ValueRead, marker};

/// Appends the values of the site `what`. There must be room for a few records.
#[inline(never)]
pub fn note(memory: Memory<'static>, writer: &Writer, what: u32, registers: &arch::Registers) {
    let listed = HOST.values.iter();
    let listed = listed.take(HOST.value_count.load(Relaxed) as usize);
    for read in listed.filter(|read| read.what.load(Relaxed) == what) {
        let began = now(memory);
        let id = u32::from(read.id.load(Relaxed));
        let is_text = read.bytes.load(Relaxed) == 0;
        let mut value = follow_pointers(read, registers);
        if is_text {
            let offset = read.text_offset.load(Relaxed).into();
            value =
                value.and_then(|base| note_text(memory, writer, base.wrapping_add_signed(offset)));
        }
        match value {
            Some(value) => writer.append_wide(began, marker::VALUE + id, value),
            None => writer.append_wide(began, marker::UNREADABLE + id, 0),
        }
        if is_text || read.steps.load(Relaxed) > 0 {
            writer.note_delay(memory, marker::SETUP, began);
        }
        if !has_room(memory, writer) {
            return;
        }
    }
}

fn has_room(memory: Memory<'static>, writer: &Writer) -> bool {
    writer.make_room(memory).is_some_and(|room| room.is_free)
}

fn follow_pointers(read: &ValueRead, registers: &arch::Registers) -> Option<u64> {
    let mut value = *registers.get(usize::from(read.register.load(Relaxed)))?;
    let offsets = read.offsets.get(..usize::from(read.steps.load(Relaxed)))?;
    let is_text = read.bytes.load(Relaxed) == 0;
    for (step, offset) in (1..).zip(offsets) {
        let address = value.wrapping_add_signed(offset.load(Relaxed).into());
        let mut word = [0; 8];
        let loaded = match read.bytes.load(Relaxed) {
            bytes if step == offsets.len() && !is_text => word.get_mut(..bytes.into())?,
            _ => &mut word,
        };
        if sys::read_memory(address as usize, loaded) != loaded.len() {
            return None;
        }
        value = u64::from_le_bytes(word);
    }
    Some(value)
}

/// Appends the C string at `address`, and returns its length.
fn note_text(memory: Memory<'static>, writer: &Writer, address: u64) -> Option<u64> {
    let mut buffer = [0; TEXT_BYTES];
    let readable = sys::read_memory(address as usize, &mut buffer);
    let length = buffer.iter().take_while(|&&byte| byte != 0).count();
    if length == readable && readable < TEXT_BYTES {
        return None;
    }
    let time = now(memory);
    for part in buffer.as_chunks().0.iter().take(length.div_ceil(4)) {
        if !has_room(memory, writer) {
            return None;
        }
        writer.append_wide(time, marker::TEXT, u32::from_le_bytes(*part).into());
    }
    Some(length as u64)
}
