//! framehop's unwinder, for `benches/programs/handler.c` to call from a signal handler on x86-64.

use std::ffi::{c_int, c_void};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};

#[derive(Default)]
pub struct Framehop {
    unwinder: UnwinderX86_64<&'static [u8]>,
    cache: CacheX86_64,
}

/// The unwind information of a loaded file, where it lies in memory.
///
/// # Safety
/// `info` must come from `dl_iterate_phdr`, and the file must stay loaded.
unsafe fn module(info: &libc::dl_phdr_info) -> Option<Module<&'static [u8]>> {
    let base = info.dlpi_addr;
    // SAFETY: the loader gives this many headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let ranges_of = |kind| {
        let headers = headers.iter().filter(move |header| header.p_type == kind);
        headers.map(|header| header.p_vaddr..header.p_vaddr + header.p_memsz)
    };
    // SAFETY: each range is a part of a loaded segment.
    let bytes = |range: &std::ops::Range<u64>| unsafe {
        std::slice::from_raw_parts(
            (base + range.start) as *const u8,
            (range.end - range.start) as usize,
        )
    };
    let index = ranges_of(libc::PT_GNU_EH_FRAME).next()?;
    // The index's second word holds the distance from there to `.eh_frame`.
    let distance = i32::from_le_bytes(*bytes(&index)[4..].first_chunk()?);
    let start = (index.start + 4).wrapping_add_signed(distance.into());
    let frames = start
        ..ranges_of(libc::PT_LOAD)
            .find(|range| range.contains(&start))?
            .end;
    let sections = ExplicitModuleSectionInfo {
        eh_frame: Some(bytes(&frames)),
        eh_frame_svma: Some(frames),
        eh_frame_hdr: Some(bytes(&index)),
        eh_frame_hdr_svma: Some(index),
        ..Default::default()
    };
    let end = base + ranges_of(libc::PT_LOAD).next_back()?.end;
    Some(Module::new(String::new(), base..end, base, sections))
}

#[unsafe(no_mangle)]
pub extern "C" fn framehop_new() -> Box<Framehop> {
    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _: usize,
        framehop: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes its `info`, and the pointer that it was given.
        unsafe {
            if let Some(module) = module(&*info) {
                (*framehop.cast::<Framehop>()).unwinder.add_module(module);
            }
        }
        0
    }
    let mut framehop = Box::<Framehop>::default();
    // SAFETY: `add` takes this pointer.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut *framehop).cast()) };
    framehop
}

/// Writes the interrupted code's stack to `addresses`, and returns its depth.
///
/// # Safety
/// `context` must be that of the signal which is being handled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn framehop_unwind(
    framehop: &mut Framehop,
    context: &libc::ucontext_t,
    addresses: &mut [u64; 128],
) -> usize {
    let [ip, sp, bp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP]
        .map(|register| context.uc_mcontext.gregs[register as usize] as u64);
    // SAFETY: the program's unwind information is right, so this is a word of the stack.
    let mut read = |address| Ok(unsafe { *(address as *const u64) });
    let registers = UnwindRegsX86_64::new(ip, sp, bp);
    let mut frames = framehop
        .unwinder
        .iter_frames(ip, registers, &mut framehop.cache, &mut read);
    let mut depth = 0;
    while let Ok(Some(frame)) = frames.next()
        && let Some(slot) = addresses.get_mut(depth)
    {
        *slot = frame.address();
        depth += 1;
    }
    depth
}
