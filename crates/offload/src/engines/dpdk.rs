//! The `dpdk` engine, which uses DPDK's compressdev API.
//!
//! DPDK's struct layouts change between releases and its fast paths are inline functions. So a
//! shim, `dpdk.c`, is compiled against the installed headers when the engine starts.

use std::ffi::{CStr, CString, c_char, c_void};
use std::process::Command;
use std::ptr::null_mut;

use crate::results::Op;

use super::library::{functions, load};
use crate::engine::pieces;
use crate::{Completion, Engine, Error, Instance, Result, Session, Setup, Status, fail};

const SOURCE: &str = include_str!("dpdk.c");
const REMEDY: &str = "It needs a C compiler, pkg-config and libdpdk-dev";
const MOST_INSTANCES: usize = 1024;
/// The most completions in one poll. `dpdk.c` has the same constant.
const BURST: usize = 256;
/// An mbuf's length has 16 bits, with its headroom.
const LONGEST_PIECE: usize = 60 << 10;

/// A queue pair of a device: `struct instance` in `dpdk.c`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QueuePair {
    /// The address of the device's name, which is a C string.
    name: usize,
    device: i32,
    pair: i32,
    node: i32,
}

/// A completed request: `struct result` in `dpdk.c`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ShimResult {
    tag: u32,
    outcome: u32,
    /// The bytes produced, or DPDK's status after a failure.
    value: u32,
}

/// Values of `enum outcome` in `dpdk.c`.
const DONE: u32 = 0;
const OVERFLOWED: u32 = 1;

functions!(Shim {
    fn start(i32, *mut *mut c_char, *mut QueuePair, *mut i32) -> *const c_char;
    fn open_session(*mut *mut c_void, *const QueuePair, i32, i32, u32, u32, u16) -> *const c_char;
    fn close_session(*mut c_void);
    fn add_piece(*mut c_void, i32, u16) -> *mut u8;
    fn finish_slot(*mut c_void) -> *const c_char;
    fn submit(*mut c_void, *const u32, u32) -> u32;
    fn collect(*mut c_void, *mut [ShimResult; BURST]) -> u32;
});

/// The engine, whose instances are the queue pairs of all devices.
pub struct Dpdk {
    shim: Shim,
    pairs: Vec<QueuePair>,
}

/// A session on one queue pair.
struct DpdkSession<'a> {
    shim: &'a Shim,
    session: *mut c_void,
    segments: usize,
    /// The pieces of each slot's destination, which lie in DPDK's mbufs.
    destinations: Vec<Vec<*mut [u8]>>,
    results: Box<[ShimResult; BURST]>,
}

/// Turns a shim function's result, which is null on success, into an error about `what`.
///
/// # Safety
/// `why` is null, or a C string.
unsafe fn check(why: *const c_char, what: &str) -> Result<()> {
    if why.is_null() {
        return Ok(());
    }
    // SAFETY: the caller promises a C string.
    let why = unsafe { CStr::from_ptr(why) };
    fail(format!("{what}: {}", why.to_string_lossy()))
}

/// Compiles the shim in a temporary folder, and loads it.
fn compile() -> Result<Shim> {
    let line = r#"flags=$(pkg-config --cflags --libs libdpdk) && ${CC:-cc} -O2 -shared -fPIC -Wl,-Bsymbolic dpdk.c -o dpdk.so $flags"#;
    let run = || {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("dpdk.c"), SOURCE)?;
        Command::new("sh")
            .args(["-c", line])
            .current_dir(&folder)
            .output()
            .map(|output| (folder, output))
    };
    let (folder, output) =
        run().map_err(|error| Error(format!("cannot compile its part in C: {error}")))?;
    if !output.status.success() {
        let diagnostics = String::from_utf8_lossy(&output.stderr);
        return fail(format!(
            "{}. {REMEDY}",
            diagnostics
                .lines()
                .find(|line| line.contains("error"))
                .or(diagnostics.lines().next())
                .unwrap_or_default()
                .trim_end_matches('.')
        ));
    }
    Shim::find(load(folder.path().join("dpdk.so"), REMEDY)?)
}

impl Dpdk {
    /// Initialises DPDK's EAL, which can be done only once in a process.
    pub fn start(eal: &str) -> Result<Self> {
        let words = shlex::split(eal).ok_or(Error("--eal has an open quote".into()))?;
        let shim = compile()?;
        let mut pairs = vec![QueuePair::default(); MOST_INSTANCES];
        let mut count = MOST_INSTANCES as i32;
        let start = || {
            let words = ["taillight".into(), "--log-level=error".into()]
                .into_iter()
                .chain(words);
            let arguments = words
                .filter_map(|word: String| CString::new(word).ok())
                .map(CString::into_raw)
                .chain([null_mut()])
                .collect::<Vec<_>>()
                .leak();
            // SAFETY: the arguments are leaked, and `pairs` has room for `count`.
            unsafe {
                check(
                    (shim.start)(
                        arguments.len() as i32 - 1,
                        arguments.as_mut_ptr(),
                        pairs.as_mut_ptr(),
                        &mut count,
                    ),
                    "DPDK cannot start with these --eal arguments",
                )
            }
        };
        // DPDK pins the thread that initialises it, so that is a temporary thread.
        std::thread::scope(|scope| scope.spawn(start).join()).expect("it does not panic")?;
        pairs.truncate(count as usize);
        // This order spreads threads over the devices before any device gets a second thread.
        pairs.sort_by_key(|queue_pair| queue_pair.pair);
        if pairs.is_empty() {
            fail(
                "DPDK found no compression device. Name one in --eal, as with --vdev=compress_isal",
            )
        } else {
            Ok(Self { shim, pairs })
        }
    }
}

impl Engine for Dpdk {
    fn instances(&self) -> Vec<Instance> {
        let name = |queue_pair: &QueuePair| {
            // SAFETY: DPDK keeps each device's name.
            let device = unsafe { CStr::from_ptr(queue_pair.name as *const c_char) };
            format!(
                "{}, queue pair {}",
                device.to_string_lossy(),
                queue_pair.pair
            )
        };
        self.pairs
            .iter()
            .map(|queue_pair| Instance {
                name: name(queue_pair),
                numa_node: queue_pair.node.try_into().ok(),
                is_polled: true,
            })
            .collect()
    }

    fn open(&self, instance: usize, setup: &Setup) -> Result<Box<dyn Session + '_>> {
        let longest = pieces(setup.largest, setup.segments, LONGEST_PIECE)
            .next()
            .unwrap_or(1);
        // Each slot has a source and a destination.
        let mbufs = 2 * setup.slots * setup.segments.max(setup.largest.div_ceil(longest));
        let mut queue = DpdkSession {
            shim: &self.shim,
            session: null_mut(),
            segments: setup.segments,
            destinations: Vec::new(),
            results: Box::new([ShimResult::default(); BURST]),
        };
        let compresses = (setup.op == Op::Compress).into();
        // SAFETY: the shim sets `queue.session` even on failure, and dropping `queue` closes it.
        unsafe {
            check(
                (self.shim.open_session)(
                    &mut queue.session,
                    &self.pairs[instance],
                    compresses,
                    setup.level as i32,
                    setup.slots as u32,
                    mbufs.try_into().unwrap_or(u32::MAX),
                    longest as u16,
                ),
                "cannot open a session",
            )?
        };
        Ok(Box::new(queue))
    }
}

/// Which of a slot's two mbuf chains is meant.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Destination,
}

impl DpdkSession<'_> {
    /// Allocates one side of the next slot, and returns its pieces.
    fn allocate(&mut self, side: Side, bytes: usize) -> Result<Vec<*mut [u8]>> {
        let is_source = side == Side::Source;
        let add = |length: usize| {
            // SAFETY: the session is open, and has a slot left.
            let start =
                unsafe { (self.shim.add_piece)(self.session, is_source.into(), length as u16) };
            if start.is_null() {
                fail("its pools have run out")
            } else {
                Ok(std::ptr::slice_from_raw_parts_mut(start, length))
            }
        };
        pieces(bytes, self.segments, LONGEST_PIECE)
            .map(add)
            .collect()
    }
}

impl Session for DpdkSession<'_> {
    fn load(&mut self, mut source: &[u8], room: usize) -> Result<()> {
        let sources = self.allocate(Side::Source, source.len())?;
        let destinations = self.allocate(Side::Destination, room)?;
        // SAFETY: the pieces are this slot's, and nothing is in flight.
        unsafe {
            for piece in sources {
                (*piece).copy_from_slice(source.split_off(..piece.len()).unwrap_or_default());
            }
            for &piece in &destinations {
                (*piece).fill(0xff);
            }
            check(
                (self.shim.finish_slot)(self.session),
                "cannot chain buffers",
            )?;
        }
        self.destinations.push(destinations);
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        // SAFETY: each tag is a loaded slot.
        Ok(unsafe { (self.shim.submit)(self.session, tags.as_ptr(), tags.len() as u32) } as usize)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        // SAFETY: `collect` writes at most `BURST` results.
        let count = unsafe { (self.shim.collect)(self.session, &mut *self.results) } as usize;
        completions.extend(self.results[..count].iter().map(|result| Completion {
            tag: result.tag,
            status: match result.outcome {
                DONE => Status::Done(result.value as usize),
                OVERFLOWED => Status::Overflow,
                _ => Status::Failed(result.value as i32),
            },
            finished: None,
        }));
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        for &piece in &self.destinations[tag as usize] {
            // SAFETY: the slot is not in flight.
            each(unsafe { &mut *piece });
        }
    }
}

impl Drop for DpdkSession<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing is in flight.
        unsafe { (self.shim.close_session)(self.session) };
    }
}
