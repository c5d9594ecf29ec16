//! The runtime in a process that is patched: the preloaded one, or else a copy that the recorder injects.
//!
//! Injecting takes two `mmap` calls. `dlopen` was rejected, since the stopped thread may hold a lock
//! that it needs, and a static program has none.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use taillight_builder::procfs;
use taillight_ptrace::Stopped;
use taillight_runtime::abi::{AREAS, CodeArea, Host, THREAD_SLOT_BYTES, THREAD_SLOTS, ValueRead};

use super::error::PatchError;
use super::free_space::ALIGNMENT;
use super::header::EntryPoints;
use super::memory::{ProcessMemory, Region};
use super::runtime_image::RUNTIME;
use crate::sys;
use crate::tracing::connect::session::SessionAddress;

const TABLE_BYTES: u64 = (THREAD_SLOTS * THREAD_SLOT_BYTES) as u64;

/// Where the C library may keep a thread's id, from the thread pointer, the likeliest first. On x86-64
/// those are glibc's and musl's places. On AArch64 they move between releases.
fn tid_offsets() -> impl Iterator<Item = i64> {
    let (known, searched): (&[i64], _) = if cfg!(target_arch = "x86_64") {
        (&[0x2d0, 0x30], 0..0x900)
    } else {
        (&[], -0x800..0)
    };
    known
        .iter()
        .copied()
        .chain(searched.step_by(size_of::<u32>()))
}

/// An entry in the runtime's list of code that the dynamic loader does not know: an area, or the injected
/// runtime itself.
pub struct ListedArea {
    pub addresses: Range<u64>,
    pub unwind_index: u64,
}

#[derive(Clone, Copy)]
pub struct Runtime {
    base: u64,
    pub is_injected: bool,
}

impl Runtime {
    /// The process's runtime, if it has one of this build that is ready for stubs.
    pub fn find(memory: &ProcessMemory, regions: &[Region]) -> Option<Self> {
        let candidate = |region: &Region| {
            let is_injected = region.is_executable && region.name.is_empty();
            // Code that is mapped just under an injected runtime shows as one region with it.
            let base = match is_injected {
                true => region.addresses.end.checked_sub(RUNTIME.data_at)?,
                false => region.addresses.start,
            };
            (is_injected
                || region
                    .name
                    .contains(taillight_recording::RUNTIME_FILE_PREFIX))
            .then_some(Self { base, is_injected })
        };
        let mut found = Vec::from_iter(regions.iter().filter_map(candidate).filter(|runtime| {
            memory.holds(runtime.base, RUNTIME.signature())
                && (runtime.read(memory, offset_of!(Host, is_ready)))
                    .is_ok_and(|is_ready| is_ready != 0)
        }));
        // A process has both if it was patched before its preloaded runtime had started.
        found.sort_by_key(|runtime| runtime.is_injected);
        found.pop()
    }

    /// Maps the runtime in a stopped process.
    pub fn inject(memory: &ProcessMemory, stopped: &mut Stopped) -> Result<Self, PatchError> {
        let tid_offset = find_tid_offset(memory, stopped).ok_or(PatchError::UnknownThreads)?;
        let bytes = ALIGNMENT + RUNTIME.end + TABLE_BYTES;
        let start = map(stopped, 0..bytes, libc::PROT_EXEC, 0)?;
        let base = start.next_multiple_of(ALIGNMENT);
        map(
            stopped,
            base + RUNTIME.data_at..start + bytes,
            libc::PROT_WRITE,
            libc::MAP_FIXED,
        )?;
        let runtime = Self {
            base,
            is_injected: true,
        };
        memory.write(base, &RUNTIME.bytes_at(base))?;
        runtime.write(memory, offset_of!(Host, threads), &[runtime.table()])?;
        runtime.write(memory, offset_of!(Host, tid_offset), &[tid_offset as u64])?;
        let own_code = ListedArea {
            addresses: runtime.code(),
            unwind_index: base + RUNTIME.unwind_index,
        };
        runtime.list_area(memory, &own_code)?;
        runtime.write(memory, offset_of!(Host, is_ready), &[1])?;
        Ok(runtime)
    }

    pub fn code(self) -> Range<u64> {
        self.base..self.base + RUNTIME.data_at
    }

    /// The address of an injected runtime's table of threads, which follows its data.
    fn table(self) -> u64 {
        self.base + RUNTIME.end
    }

    pub fn entry_points(self) -> EntryPoints {
        let hook = match self.is_injected {
            true => RUNTIME.injected_hook,
            false => RUNTIME.preloaded_hook,
        };
        EntryPoints {
            hook: self.base + hook,
            find_object: self.base + RUNTIME.find_object,
            find_fde: self.base + RUNTIME.find_fde,
        }
    }

    /// What the probes of `taillight.h` are to call, where the runtime does not connect them itself.
    pub fn injected_probe(self) -> Option<u64> {
        self.is_injected.then(|| self.base + RUNTIME.injected_probe)
    }

    fn read(self, memory: &ProcessMemory, field: usize) -> io::Result<u64> {
        Ok(memory.read_words(self.base + RUNTIME.host + field as u64, 1)?[0])
    }

    fn write(self, memory: &ProcessMemory, field: usize, words: &[u64]) -> io::Result<()> {
        memory.write_words(self.base + RUNTIME.host + field as u64, words)
    }

    /// Tells the runtime all that its hook needs. `clock_gettime` is the vDSO's.
    pub fn prepare(
        self,
        memory: &ProcessMemory,
        regions: &[Region],
        session: SessionAddress,
        clock_gettime: u64,
    ) -> io::Result<()> {
        self.write(memory, offset_of!(Host, clock_gettime), &[clock_gettime])?;
        self.write(
            memory,
            offset_of!(Host, known_filters),
            &[sys::seccomp_filters().into()],
        )?;
        self.write(
            memory,
            offset_of!(Host, has_sve),
            &[has_sve(memory)?.into()],
        )?;
        let stack = regions.iter().find(|region| region.name == "[stack]");
        let stack_end = stack.map_or(0, |stack| stack.addresses.end);
        self.write(memory, offset_of!(Host, main_stack_end), &[stack_end])?;
        self.write(memory, offset_of!(Host, session), &session.words())?;
        self.write(memory, offset_of!(Host, hook), &[self.entry_points().hook])
    }

    /// Sets the process's [`taillight_runtime::abi::invitation`].
    pub fn invite(self, memory: &ProcessMemory, invitation: u32) -> io::Result<()> {
        memory.write(self.base + RUNTIME.process, &invitation.to_ne_bytes())
    }

    pub fn set_values(self, memory: &ProcessMemory, reads: &[ValueRead]) -> io::Result<()> {
        // SAFETY: a `ValueRead` has no padding, and nothing changes these meanwhile.
        let bytes =
            unsafe { std::slice::from_raw_parts(reads.as_ptr().cast(), size_of_val(reads)) };
        memory.write(
            self.base + RUNTIME.host + offset_of!(Host, values) as u64,
            bytes,
        )?;
        self.write(memory, offset_of!(Host, value_count), &[reads.len() as u64])
    }

    pub fn areas(self, memory: &ProcessMemory) -> io::Result<Vec<ListedArea>> {
        let count = self
            .read(memory, offset_of!(Host, area_count))?
            .min(AREAS as u64);
        let first = self.base + RUNTIME.host + offset_of!(Host, areas) as u64;
        let words = memory.read_words(
            first,
            count as usize * size_of::<CodeArea>() / size_of::<u64>(),
        )?;
        let area_of = |&[start, end, unwind_index]: &[u64; 3]| ListedArea {
            addresses: start..end,
            unwind_index,
        };
        Ok(words.as_chunks().0.iter().map(area_of).collect())
    }

    /// The area must be in memory already, since the program's unwinder may read it at once.
    pub fn list_area(self, memory: &ProcessMemory, area: &ListedArea) -> Result<(), PatchError> {
        let count = self.read(memory, offset_of!(Host, area_count))?;
        // Below this limit only one byte of the count changes, so no thread can see it half written.
        if count >= AREAS as u64 - 1 {
            return Err(PatchError::TooManyAreas);
        }
        let entry = offset_of!(Host, areas) + count as usize * size_of::<CodeArea>();
        self.write(
            memory,
            entry,
            &[area.addresses.start, area.addresses.end, area.unwind_index],
        )?;
        Ok(self.write(memory, offset_of!(Host, area_count), &[count + 1])?)
    }

    /// Frees an injected runtime's slots of the threads for which `is_gone` holds.
    pub fn free_threads(
        self,
        memory: &ProcessMemory,
        is_gone: impl Fn(u32) -> bool,
    ) -> io::Result<()> {
        if !self.is_injected {
            return Ok(());
        }
        let table = memory.read(self.table(), TABLE_BYTES as usize)?;
        let addresses = (self.table()..).step_by(THREAD_SLOT_BYTES);
        for (address, slot) in addresses.zip(table.as_chunks::<THREAD_SLOT_BYTES>().0) {
            let (state, tid) = slot.split_last_chunk().expect("a slot ends in an id");
            if *tid != [0; 4] && is_gone(u32::from_ne_bytes(*tid)) {
                // The id goes last, since another thread may then take the slot.
                memory.write(address, &vec![0; state.len()])?;
                memory.write(address + state.len() as u64, &[0; 4])?;
            }
        }
        Ok(())
    }
}

/// Has a stopped thread map readable anonymous memory. Returns its address.
pub fn map(
    stopped: &mut Stopped,
    addresses: Range<u64>,
    protection: i32,
    flags: i32,
) -> Result<u64, PatchError> {
    let arguments = [
        addresses.start,
        addresses.end - addresses.start,
        (libc::PROT_READ | protection) as u64,
        (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags) as u64,
        u64::MAX,
        0,
    ];
    stopped
        .system_call(libc::SYS_mmap, arguments)
        .map_err(|error| match error.raw_os_error() {
            Some(libc::ESRCH) => error.into(),
            _ => PatchError::Mapping(error),
        })
}

/// The id that thread `tid` has in its own pid namespace, which is the id that the runtime sees.
pub fn tid_in_namespace(tid: u32) -> u32 {
    procfs::status_number(tid, "NSpid").unwrap_or(tid)
}

/// The offset from the thread pointer at which the C library keeps the first stopped thread's id.
fn find_tid_offset(memory: &ProcessMemory, stopped: &Stopped) -> Option<i64> {
    let thread = stopped.threads().next()?;
    let own_tid = tid_in_namespace(thread.tid);
    tid_offsets().find(|&offset| {
        memory.holds(
            thread.thread_pointer.wrapping_add_signed(offset),
            &own_tid.to_ne_bytes(),
        )
    })
}

fn has_sve(memory: &ProcessMemory) -> io::Result<bool> {
    const HWCAP_SVE: u64 = 1 << 22;
    Ok(cfg!(target_arch = "aarch64")
        && memory.auxiliary(libc::AT_HWCAP)?.unwrap_or(0) & HWCAP_SVE != 0)
}
