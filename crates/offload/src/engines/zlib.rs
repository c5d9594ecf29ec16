//! zlib as a [`Codec`], for the `zlib` and `worker` engines. The library is linked in.

use std::mem::MaybeUninit;

use crate::results::Op;
use libz_sys as z;

use super::software::{Codec, Flow, Position, advance};
use crate::{Result, Setup, fail};

/// Below zero for raw deflate.
const WINDOW_BITS: i32 = -15;
const MEMORY_LEVEL: i32 = 8;

struct Zlib {
    /// An owned box. zlib's state points back at the stream, so the stream must not move.
    stream: *mut z::z_stream,
    op: Op,
}

pub fn codec(setup: &Setup) -> Result<Box<dyn Codec>> {
    let stream = Box::into_raw(Box::new(MaybeUninit::<z::z_stream>::zeroed())).cast();
    let bytes = size_of::<z::z_stream>() as i32;
    let codec = Zlib {
        stream,
        op: setup.op,
    };
    // SAFETY: a zeroed stream asks for the default allocator.
    let code = unsafe {
        match setup.op {
            Op::Compress => z::deflateInit2_(
                stream,
                setup.level as i32,
                z::Z_DEFLATED,
                WINDOW_BITS,
                MEMORY_LEVEL,
                z::Z_DEFAULT_STRATEGY,
                z::zlibVersion(),
                bytes,
            ),
            Op::Decompress => z::inflateInit2_(stream, WINDOW_BITS, z::zlibVersion(), bytes),
        }
    };
    if code == z::Z_OK {
        Ok(Box::new(codec))
    } else {
        fail(format!("zlib cannot make a stream: error {code}"))
    }
}

impl Codec for Zlib {
    fn reset(&mut self) {
        // SAFETY: the stream is initialised.
        unsafe {
            if self.op == Op::Compress {
                z::deflateReset(self.stream)
            } else {
                z::inflateReset(self.stream)
            }
        };
    }

    fn step(&mut self, input: &mut &[u8], output: &mut &mut [u8], position: Position) -> Flow {
        let flush = if position.is_last {
            z::Z_FINISH
        } else {
            z::Z_NO_FLUSH
        };
        // SAFETY: the stream is initialised, and zlib stays within the two buffers.
        let code = unsafe {
            let stream = &mut *self.stream;
            stream.next_in = input.as_ptr().cast_mut();
            stream.avail_in = input.len() as u32;
            stream.next_out = output.as_mut_ptr();
            stream.avail_out = output.len() as u32;
            let code = match self.op {
                Op::Compress => z::deflate(stream, flush),
                Op::Decompress => z::inflate(stream, flush),
            };
            advance(input, output, stream.avail_in, stream.avail_out);
            code
        };
        match code {
            z::Z_STREAM_END => Flow::End,
            z::Z_OK | z::Z_BUF_ERROR => Flow::More,
            code => Flow::Failed(code),
        }
    }
}

impl Drop for Zlib {
    fn drop(&mut self) {
        // SAFETY: zlib can end a stream that failed to initialise, and `self` owns the box.
        unsafe {
            if self.op == Op::Compress {
                z::deflateEnd(self.stream)
            } else {
                z::inflateEnd(self.stream)
            };
            drop(Box::from_raw(
                self.stream.cast::<MaybeUninit<z::z_stream>>(),
            ));
        }
    }
}
