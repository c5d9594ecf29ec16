//! Intel's ISA-L as a [`Codec`], loaded from `libisal.so.2`.
//!
//! Only the first fields of its deflate and inflate states are public and stable, so only those are
//! declared here.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use crate::results::Op;

use super::library::{functions, load};
use super::software::{Codec, Flow, Position, advance};
use crate::{Result, Setup};

/// Several times the size of either state.
const STATE_WORDS: usize = 32 << 10;
/// The size of the scratch buffer that ISA-L suggests for its highest level.
const LEVEL_BYTES: usize = 340 << 10;
const HIGHEST_LEVEL: u32 = 3;
/// What deflate and inflate return when the destination is full.
const STATELESS_OVERFLOW: i32 = -1;
const OUT_OVERFLOW: i32 = 2;

/// The start of `isal_zstream`.
#[repr(C)]
pub struct Deflate {
    next_in: *const u8,
    avail_in: u32,
    total_in: u32,
    next_out: *mut u8,
    avail_out: u32,
    total_out: u32,
    hufftables: usize,
    level: u32,
    level_buf_size: u32,
    level_buf: *mut MaybeUninit<u8>,
    end_of_stream: u16,
}

/// The start of `inflate_state`.
#[repr(C)]
pub struct Inflate {
    next_out: *mut u8,
    avail_out: u32,
    total_out: u32,
    next_in: *const u8,
    read_in: u64,
    avail_in: u32,
}

functions!(Isal {
    fn isal_deflate_init(*mut Deflate);
    fn isal_deflate_reset(*mut Deflate);
    fn isal_deflate(*mut Deflate) -> i32;
    fn isal_deflate_stateless(*mut Deflate) -> i32;
    fn isal_inflate_init(*mut Inflate);
    fn isal_inflate_reset(*mut Inflate);
    fn isal_inflate(*mut Inflate) -> i32;
    fn isal_inflate_stateless(*mut Inflate) -> i32;
});

/// Loads ISA-L on the first call.
pub fn library() -> Result<&'static Isal> {
    static ISAL: OnceLock<Result<Isal>> = OnceLock::new();
    ISAL.get_or_init(|| Isal::find(load("libisal.so.2", "Install libisal2")?))
        .as_ref()
        .map_err(Clone::clone)
}

struct Stream {
    isal: &'static Isal,
    op: Op,
    state: Box<[MaybeUninit<u64>]>,
    _level_buffer: Box<[MaybeUninit<u8>]>,
}

pub fn codec(setup: &Setup) -> Result<Box<dyn Codec>> {
    let isal = library()?;
    let mut state = Box::new_uninit_slice(STATE_WORDS);
    let mut buffer = Box::new_uninit_slice(LEVEL_BYTES);
    // SAFETY: the state has room, and its start is valid once it is initialised.
    unsafe {
        if setup.op == Op::Compress {
            (isal.isal_deflate_init)(state.as_mut_ptr().cast());
            let stream = &mut *state.as_mut_ptr().cast::<Deflate>();
            stream.level = setup.level.min(HIGHEST_LEVEL);
            stream.level_buf = buffer.as_mut_ptr();
            stream.level_buf_size = LEVEL_BYTES as u32;
        } else {
            (isal.isal_inflate_init)(state.as_mut_ptr().cast());
        }
    }
    Ok(Box::new(Stream {
        isal,
        op: setup.op,
        state,
        _level_buffer: buffer,
    }))
}

/// What one call of ISA-L returned, and the bytes that it left of each buffer.
struct Returned {
    code: i32,
    is_overflow: bool,
    avail_in: u32,
    avail_out: u32,
}

impl Stream {
    /// # Safety
    /// The state is initialised for compression.
    #[inline]
    unsafe fn deflate(&mut self, input: &[u8], output: &mut [u8], position: Position) -> Returned {
        let deflate = if position.is_whole {
            self.isal.isal_deflate_stateless
        } else {
            self.isal.isal_deflate
        };
        let state = self.state.as_mut_ptr().cast::<Deflate>();
        // SAFETY: the state is a `Deflate`, and the library stays within the two buffers.
        unsafe {
            (*state).next_in = input.as_ptr();
            (*state).avail_in = input.len() as u32;
            (*state).next_out = output.as_mut_ptr();
            (*state).avail_out = output.len() as u32;
            (*state).end_of_stream = position.is_last.into();
            let code = deflate(state);
            Returned {
                code,
                is_overflow: code == STATELESS_OVERFLOW,
                avail_in: (*state).avail_in,
                avail_out: (*state).avail_out,
            }
        }
    }

    /// # Safety
    /// The state is initialised for decompression.
    #[inline]
    unsafe fn inflate(&mut self, input: &[u8], output: &mut [u8], position: Position) -> Returned {
        let inflate = if position.is_whole {
            self.isal.isal_inflate_stateless
        } else {
            self.isal.isal_inflate
        };
        let state = self.state.as_mut_ptr().cast::<Inflate>();
        // SAFETY: the state is an `Inflate`, and the library stays within the two buffers.
        unsafe {
            (*state).next_in = input.as_ptr();
            (*state).avail_in = input.len() as u32;
            (*state).next_out = output.as_mut_ptr();
            (*state).avail_out = output.len() as u32;
            let code = inflate(state);
            Returned {
                code,
                is_overflow: code == OUT_OVERFLOW,
                avail_in: (*state).avail_in,
                avail_out: (*state).avail_out,
            }
        }
    }
}

impl Codec for Stream {
    fn reset(&mut self) {
        let state = self.state.as_mut_ptr();
        // SAFETY: the state is initialised, for this direction.
        unsafe {
            if self.op == Op::Compress {
                (self.isal.isal_deflate_reset)(state.cast())
            } else {
                (self.isal.isal_inflate_reset)(state.cast())
            }
        }
    }

    fn step(&mut self, input: &mut &[u8], output: &mut &mut [u8], position: Position) -> Flow {
        // SAFETY: the state is initialised for `self.op`.
        let returned = unsafe {
            match self.op {
                Op::Compress => self.deflate(input, output, position),
                Op::Decompress => self.inflate(input, output, position),
            }
        };
        if returned.is_overflow {
            // Both buffers count as used up, so the caller finds that it has no more room.
            advance(input, output, 0, 0);
            return Flow::More;
        }
        advance(input, output, returned.avail_in, returned.avail_out);
        // ISA-L stops before the end of the stream only when it runs out of input or of room.
        let has_ended =
            position.is_whole || (position.is_last && input.is_empty() && !output.is_empty());
        match returned.code {
            0 if has_ended => Flow::End,
            0 => Flow::More,
            code => Flow::Failed(code),
        }
    }
}
