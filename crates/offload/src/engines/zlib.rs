//! zlib, which is built in.

use std::mem::MaybeUninit;

use crate::results::Op;
use libz_sys as z;

use super::software::{Codec, Flow, advance};
use crate::{Result, Setup, fail};

/// Below zero for raw deflate.
const WINDOW_BITS: i32 = -15;
const MEMORY_LEVEL: i32 = 8;

/// The stream's state points back at it, so it must not move.
struct Zlib(*mut z::z_stream, Op);

pub fn codec(setup: &Setup) -> Result<Box<dyn Codec>> {
    let (stream, bytes) = (
        Box::into_raw(Box::new(MaybeUninit::<z::z_stream>::zeroed())).cast(),
        size_of::<z::z_stream>() as i32,
    );
    let codec = Zlib(stream, setup.op);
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
            if self.1 == Op::Compress {
                z::deflateReset(self.0)
            } else {
                z::inflateReset(self.0)
            }
        };
    }

    fn step(&mut self, input: &mut &[u8], output: &mut &mut [u8], is_last: bool, _: bool) -> Flow {
        let flush = if is_last { z::Z_FINISH } else { z::Z_NO_FLUSH };
        // SAFETY: the stream is initialised, and zlib stays within the two buffers.
        let (code, left) = unsafe {
            let stream = &mut *self.0;
            (stream.next_in, stream.avail_in) = (input.as_ptr().cast_mut(), input.len() as u32);
            (stream.next_out, stream.avail_out) = (output.as_mut_ptr(), output.len() as u32);
            (
                if self.1 == Op::Compress {
                    z::deflate(stream, flush)
                } else {
                    z::inflate(stream, flush)
                },
                (stream.avail_in, stream.avail_out),
            )
        };
        advance(input, output, left);
        match code {
            z::Z_STREAM_END => Flow::End,
            z::Z_OK | z::Z_BUF_ERROR => Flow::More,
            code => Flow::Failed(code),
        }
    }
}

impl Drop for Zlib {
    fn drop(&mut self) {
        // SAFETY: zlib takes a stream that failed to start too, and the box is this one's.
        unsafe {
            if self.1 == Op::Compress {
                z::deflateEnd(self.0)
            } else {
                z::inflateEnd(self.0)
            };
            drop(Box::from_raw(self.0.cast::<MaybeUninit<z::z_stream>>()));
        }
    }
}
