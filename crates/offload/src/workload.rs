//! Cuts the corpus into the buffers of one case, and verifies an engine's outputs.
//!
//! The codec here is miniz_oxide, which no engine uses, so an engine never verifies itself.

use std::io::Write;

use crate::results::{Case, Op};
use flate2::write::DeflateEncoder;
use flate2::{Compression, Decompress, FlushDecompress};

use crate::{Result, fail};

const MOST_BUFFERS: usize = 1 << 20;

/// The inputs of one case.
pub struct Workload<'a> {
    op: Op,
    /// The uncompressed buffers.
    pub plain: Vec<&'a [u8]>,
    /// The same buffers compressed. Empty unless the case decompresses or provokes overflows.
    compressed: Vec<Vec<u8>>,
}

impl<'a> Workload<'a> {
    pub fn new(corpus: &'a [u8], case: &Case, overflows: bool) -> Result<Self> {
        if corpus.len().div_ceil(case.size) > MOST_BUFFERS {
            return fail(format!(
                "--size {} cuts the corpus into over the limit of {MOST_BUFFERS} buffers",
                case.size
            ));
        }
        let plain: Vec<_> = corpus.chunks(case.size).collect();
        let mut compressed = Vec::new();
        if overflows || case.op == Op::Decompress {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(case.level));
            for buffer in &plain {
                let output = encoder
                    .write_all(buffer)
                    .and_then(|()| encoder.reset(Vec::new()));
                compressed.push(output.expect("writing to a Vec cannot fail"));
            }
        }
        Ok(Self {
            op: case.op,
            plain,
            compressed,
        })
    }

    /// The engine's input for a buffer.
    pub fn source(&self, buffer: usize) -> &[u8] {
        if self.op == Op::Compress {
            self.plain[buffer]
        } else {
            &self.compressed[buffer]
        }
    }

    /// A destination size that is enough for any deflate encoder, and at least QuickAssist's
    /// minimum.
    pub fn room(&self, buffer: usize) -> usize {
        self.plain[buffer].len() / 8 * 9 + 1024
    }

    /// A destination size that overflows: half of the expected output.
    pub fn too_little_room(&self, buffer: usize) -> usize {
        let output_bytes = match self.op {
            Op::Compress => self.compressed[buffer].len(),
            Op::Decompress => self.plain[buffer].len(),
        };
        (output_bytes / 2).max(1)
    }
}

/// Verifies one thread's outputs.
pub struct Checker {
    /// Each buffer's last correct compressed output. An engine mostly repeats its output, and
    /// comparing is far cheaper than inflating.
    known: Vec<Vec<u8>>,
    decoder: Decompress,
    decoded: Vec<u8>,
}

impl Checker {
    pub fn new(workload: &Workload) -> Self {
        Self {
            known: vec![Vec::new(); workload.plain.len()],
            decoder: Decompress::new(false),
            decoded: Vec::new(),
        }
    }

    /// Whether `output` is a correct result for the buffer.
    pub fn is_correct(&mut self, workload: &Workload, buffer: usize, output: &[u8]) -> bool {
        let plain = workload.plain[buffer];
        if workload.op == Op::Decompress {
            return output == plain;
        }
        let known = &mut self.known[buffer];
        if !known.is_empty() && output == known {
            return true;
        }
        self.decoder.reset(false);
        self.decoded.resize(plain.len() + 1, 0);
        let has_ended = matches!(
            self.decoder
                .decompress(output, &mut self.decoded, FlushDecompress::Finish),
            Ok(flate2::Status::StreamEnd)
        );
        let is_correct = has_ended
            && self.decoder.total_in() == output.len() as u64
            && self.decoded[..self.decoder.total_out() as usize] == *plain;
        if is_correct {
            output.clone_into(known);
        }
        is_correct
    }
}
