//! The handler, in a process whose allocator notices a call from inside it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use taillight_sampler::pflw::Profile;
use taillight_sampler::{Config, Error, Rate, Sampler};

struct Guarded;

thread_local! {
    static IS_GUARDED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}
static GUARDED_ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

// SAFETY: it passes everything on.
unsafe impl GlobalAlloc for Guarded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        GUARDED_ALLOCATIONS.fetch_add(IS_GUARDED.get().into(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        GUARDED_ALLOCATIONS.fetch_add(IS_GUARDED.get().into(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Guarded = Guarded;

#[inline(never)]
fn descend(depth: u32) -> u64 {
    if depth == 0 {
        (0..100_000).map(black_box).sum()
    } else {
        black_box(descend(black_box(depth - 1)))
    }
}

#[test]
fn the_handler_unwinds_without_allocating_or_touching_errno_and_failures_lose_nothing() {
    for event in [None, Some("cpu-timer")] {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.event = event.map(String::from);
        config.rate = Rate::Frequency(2000);
        config.folder = folder.path().join("out");
        let mut sampler = Sampler::new(config.clone()).unwrap();
        sampler.start().unwrap();
        assert!(matches!(sampler.start(), Err(Error::AlreadyRunning)) && sampler.status().running);
        assert!(matches!(
            Sampler::new(config.clone()).unwrap().start(),
            Err(Error::AlreadyRunning)
        ));

        assert!(std::fs::metadata("/dev/null/x").is_err());
        let before = sampler.samples();
        IS_GUARDED.set(true);
        while sampler.samples() < before + 500 {
            descend(40);
        }
        IS_GUARDED.set(false);
        assert_eq!(
            (
                GUARDED_ALLOCATIONS.load(Relaxed),
                std::io::Error::last_os_error().raw_os_error()
            ),
            (0, Some(libc::ENOTDIR))
        );

        std::fs::remove_dir(&config.folder)
            .and_then(|()| std::fs::write(&config.folder, ""))
            .unwrap();
        assert!(
            matches!(sampler.stop(), Err(Error::Write { .. }))
                && matches!(sampler.start(), Err(Error::Write { .. }))
        );
        config.folder = folder.path().into();
        sampler.configure(config).unwrap();
        assert_eq!(
            Profile::read(&sampler.flush().unwrap()).unwrap().samples(),
            sampler.samples()
        );
        assert!(
            sampler
                .stacks()
                .filter(|(stack, _)| stack.depth() > 42)
                .map(|(_, count)| count)
                .sum::<u64>()
                > 450
        );
    }
}
