//! Spans, requests and counters: the other end of `taillight.h`.

use core::ffi::c_char;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::hook::prepare;
use super::process::now;
use super::{arch, loader, sites, thread};
use crate::abi::{Memory, hook};

/// The note that leads to a module's entry point. Its type is the version of [`Site`].
pub const NOTE: (&[u8], usize) = (b"Taillight\0", 1);

#[repr(C)]
pub struct Site {
    kind: u64,
    name: *const c_char,
    stage: *const c_char,
}

/// Points a module's probes at the runtime. `note` holds the distance from itself to their word.
pub fn connect(note: &[u8]) {
    if let Some(&distance) = note.first_chunk() {
        let word =
            (note.as_ptr() as usize).wrapping_add_signed(i32::from_ne_bytes(distance) as isize);
        // SAFETY: the header put an aligned, writable word there.
        unsafe { AtomicUsize::from_ptr(word as *mut usize) }
            .store(arch::probe as *const () as usize, Relaxed);
    }
}

pub extern "C" fn slow_path(site: &Site, value: u64) {
    let address = &raw const *site as usize;
    let writer = &thread::current().writer;
    if let Some(ready) = prepare(writer, address, address, |memory| insert(memory, site)) {
        writer.append_wide(now(ready.memory), ready.what, value);
    }
}

fn insert(memory: Memory, site: &Site) -> Option<usize> {
    let next = |count: u32| ((count as usize) < memory.probes().len()).then_some(count + 1);
    let index = memory
        .control()
        .probe_count
        .fetch_update(Relaxed, Relaxed, next)
        .ok()?;
    let probe = memory.probes().get(index as usize)?;
    let copy = |room: &[AtomicU8], text: *const c_char| {
        // SAFETY: a site's texts are static, and end in a zero.
        let text = unsafe { loader::c_string(text) };
        for (to, &byte) in room.iter().zip(text) {
            to.store(byte, Relaxed);
        }
    };
    copy(&probe.name, site.name);
    copy(&probe.stage, site.stage);
    let address = &raw const *site as usize;
    sites::insert(
        memory,
        address,
        address,
        hook::PROBE.saturating_add(site.kind as u8),
        index as u16,
    )
}
