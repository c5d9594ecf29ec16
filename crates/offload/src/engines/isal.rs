//! Intel's ISA-L, from `libisal.so.2`. Only the start of its two states is public and stable.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use crate::results::Op;

use super::software::{Codec, Flow, advance};
use super::{functions, load};
use crate::{Result, Setup};

/// Several times what either state takes.
const STATE_WORDS: usize = 32 << 10;
/// ISA-L's default for its highest level.
const LEVEL_BYTES: usize = 340 << 10;
const HIGHEST_LEVEL: u32 = 3;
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
    let (isal, mut state, mut buffer) = (
        library()?,
        Box::new_uninit_slice(STATE_WORDS),
        Box::new_uninit_slice(LEVEL_BYTES),
    );
    // SAFETY: the state has room, and its start is valid once it is initialised.
    unsafe {
        if setup.op == Op::Compress {
            (isal.isal_deflate_init)(state.as_mut_ptr().cast());
            let stream = &mut *state.as_mut_ptr().cast::<Deflate>();
            (stream.level, stream.level_buf, stream.level_buf_size) = (
                setup.level.min(HIGHEST_LEVEL),
                buffer.as_mut_ptr(),
                LEVEL_BYTES as u32,
            );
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

    fn step(
        &mut self,
        input: &mut &[u8],
        output: &mut &mut [u8],
        is_last: bool,
        is_whole: bool,
    ) -> Flow {
        let (state, isal, buffers) = (
            self.state.as_mut_ptr(),
            self.isal,
            (
                input.as_ptr(),
                input.len() as u32,
                output.as_mut_ptr(),
                output.len() as u32,
            ),
        );
        // SAFETY: the state is initialised for this direction, and the library stays within the two buffers.
        let (code, left, overflow) = unsafe {
            if self.op == Op::Compress {
                let it = state.cast::<Deflate>();
                (
                    (
                        (*it).next_in,
                        (*it).avail_in,
                        (*it).next_out,
                        (*it).avail_out,
                    ),
                    (*it).end_of_stream,
                ) = (buffers, is_last.into());
                (
                    if is_whole {
                        isal.isal_deflate_stateless
                    } else {
                        isal.isal_deflate
                    }(it),
                    ((*it).avail_in, (*it).avail_out),
                    STATELESS_OVERFLOW,
                )
            } else {
                let it = state.cast::<Inflate>();
                (
                    (*it).next_in,
                    (*it).avail_in,
                    (*it).next_out,
                    (*it).avail_out,
                ) = buffers;
                (
                    if is_whole {
                        isal.isal_inflate_stateless
                    } else {
                        isal.isal_inflate
                    }(it),
                    ((*it).avail_in, (*it).avail_out),
                    OUT_OVERFLOW,
                )
            }
        };
        advance(input, output, if code == overflow { (0, 0) } else { left });
        // It stops short of the end only for want of input or of room.
        match code {
            0 if is_whole || (is_last && input.is_empty() && !output.is_empty()) => Flow::End,
            code if code == 0 || code == overflow => Flow::More,
            code => Flow::Failed(code),
        }
    }
}
