//! DPDK's compressdev. DPDK's layouts change between releases and its fast paths are inline, so
//! `dpdk.c` is compiled against the installed headers when the engine starts.

use std::ffi::{CStr, CString, c_char, c_void};
use std::process::Command;
use std::ptr::null_mut;

use crate::results::Op;

use super::{functions, load};
use crate::engine::pieces;
use crate::{Completion, Engine, Error, Instance, Result, Session, Setup, Status, fail};

const SOURCE: &str = include_str!("dpdk.c");
const REMEDY: &str = "It needs a C compiler, pkg-config and libdpdk-dev";
const MOST_INSTANCES: usize = 1024;
const BURST: usize = 256;
/// An mbuf's length has 16 bits, with its headroom.
const LONGEST_PIECE: usize = 60 << 10;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Pair {
    name: usize,
    device: i32,
    pair: i32,
    node: i32,
}

functions!(Shim {
    fn start(i32, *mut *mut c_char, *mut Pair, *mut i32) -> *const c_char;
    fn open_session(*mut *mut c_void, *const Pair, i32, i32, u32, u32, u16) -> *const c_char;
    fn close_session(*mut c_void);
    fn add_piece(*mut c_void, i32, u16) -> *mut u8;
    fn finish_slot(*mut c_void);
    fn submit(*mut c_void, *const u32, u32) -> u32;
    fn collect(*mut c_void, *mut [[u32; 3]; BURST]) -> u32;
});

pub struct Dpdk {
    shim: Shim,
    pairs: Vec<Pair>,
}

struct Queue<'a> {
    shim: &'a Shim,
    session: *mut c_void,
    segments: usize,
    destinations: Vec<Vec<*mut [u8]>>,
    results: Box<[[u32; 3]; BURST]>,
}

/// # Safety
/// `why` is null, or a C string.
unsafe fn check(why: *const c_char, what: &str) -> Result<()> {
    // SAFETY: the caller's promise.
    if why.is_null() {
        Ok(())
    } else {
        fail(format!(
            "{what}: {}",
            unsafe { CStr::from_ptr(why) }.to_string_lossy()
        ))
    }
}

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
        let said = String::from_utf8_lossy(&output.stderr);
        return fail(format!(
            "{}. {REMEDY}",
            said.lines()
                .find(|line| line.contains("error"))
                .or(said.lines().next())
                .unwrap_or_default()
                .trim_end_matches('.')
        ));
    }
    Shim::find(load(folder.path().join("dpdk.so"), REMEDY)?)
}

impl Dpdk {
    /// Once in a process.
    pub fn start(eal: &str) -> Result<Self> {
        let words = shlex::split(eal).ok_or(Error("--eal has an open quote".into()))?;
        let (shim, mut pairs, mut count) = (
            compile()?,
            vec![Pair::default(); MOST_INSTANCES],
            MOST_INSTANCES as i32,
        );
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
            // SAFETY: the arguments live for good, and `pairs` has room for `count`.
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
        // DPDK pins the thread that starts it.
        std::thread::scope(|scope| scope.spawn(start).join()).expect("it does not panic")?;
        pairs.truncate(count as usize);
        // Threads take different devices first.
        pairs.sort_by_key(|it| it.pair);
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
        let name = |it: &Pair| {
            // SAFETY: DPDK keeps each device's name.
            let device = unsafe { CStr::from_ptr(it.name as *const c_char) };
            format!("{}, queue pair {}", device.to_string_lossy(), it.pair)
        };
        self.pairs
            .iter()
            .map(|it| Instance {
                name: name(it),
                numa_node: it.node.try_into().ok(),
                is_polled: true,
            })
            .collect()
    }

    fn open(&self, instance: usize, setup: &Setup) -> Result<Box<dyn Session + '_>> {
        let longest = pieces(setup.largest, setup.segments, LONGEST_PIECE)
            .next()
            .unwrap_or(1);
        let all = 2 * setup.slots * setup.segments.max(setup.largest.div_ceil(longest));
        let mut queue = Queue {
            shim: &self.shim,
            session: null_mut(),
            segments: setup.segments,
            destinations: Vec::new(),
            results: Box::new([[0; 3]; BURST]),
        };
        let (compresses, all) = (
            (setup.op == Op::Compress).into(),
            all.try_into().unwrap_or(u32::MAX),
        );
        // SAFETY: it sets the session, which the queue closes.
        unsafe {
            check(
                (self.shim.open_session)(
                    &mut queue.session,
                    &self.pairs[instance],
                    compresses,
                    setup.level as i32,
                    setup.slots as u32,
                    all,
                    longest as u16,
                ),
                "cannot open a session",
            )?
        };
        Ok(Box::new(queue))
    }
}

impl Queue<'_> {
    fn list(&mut self, is_source: bool, bytes: usize) -> Result<Vec<*mut [u8]>> {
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

impl Session for Queue<'_> {
    fn load(&mut self, mut source: &[u8], room: usize) -> Result<()> {
        let (sources, destinations) = (self.list(true, source.len())?, self.list(false, room)?);
        // SAFETY: the pieces are this slot's, and nothing is in flight.
        unsafe {
            sources.into_iter().for_each(|piece| {
                (*piece).copy_from_slice(source.split_off(..piece.len()).unwrap_or_default())
            });
            destinations.iter().for_each(|&piece| (*piece).fill(0xff));
            (self.shim.finish_slot)(self.session);
        }
        self.destinations.push(destinations);
        Ok(())
    }

    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        // SAFETY: each tag is a loaded slot.
        Ok(unsafe { (self.shim.submit)(self.session, tags.as_ptr(), tags.len() as u32) } as usize)
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        // SAFETY: it writes at most a burst.
        let count = unsafe { (self.shim.collect)(self.session, &mut *self.results) } as usize;
        let status = |outcome: u32, value: u32| {
            [
                Status::Done(value as usize),
                Status::Overflow,
                Status::Failed(value as i32),
            ][outcome as usize]
        };
        completions.extend(
            self.results[..count]
                .iter()
                .map(|&[tag, outcome, value]| Completion {
                    tag,
                    status: status(outcome, value),
                    finished: None,
                }),
        );
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        // SAFETY: the slot is not in flight.
        self.destinations[tag as usize]
            .iter()
            .for_each(|&piece| each(unsafe { &mut *piece }));
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing is in flight.
        unsafe { (self.shim.close_session)(self.session) };
    }
}
