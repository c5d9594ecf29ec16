//! The corpus as buffers, and the check of an engine's outputs. Its codec, miniz_oxide, is no engine's.

use std::io::Write;

use crate::results::{Case, Op};
use flate2::write::DeflateEncoder;
use flate2::{Compression, Decompress, FlushDecompress};

use crate::{Result, fail};

const MOST_BUFFERS: usize = 1 << 20;

pub struct Workload<'a> {
    op: Op,
    pub plain: Vec<&'a [u8]>,
    /// Only where it is needed.
    packed: Vec<Vec<u8>>,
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
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(case.level));
        let pack = |buffer: &&[u8]| {
            encoder
                .write_all(buffer)
                .and_then(|()| encoder.reset(Vec::new()))
                .expect("memory takes any bytes")
        };
        let packed = plain
            .iter()
            .filter(|_| overflows || case.op == Op::Decompress)
            .map(pack)
            .collect();
        Ok(Self {
            op: case.op,
            plain,
            packed,
        })
    }

    pub fn source(&self, buffer: usize) -> &[u8] {
        if self.op == Op::Compress {
            self.plain[buffer]
        } else {
            &self.packed[buffer]
        }
    }

    /// Enough for any deflate encoder, and for QuickAssist's least.
    pub fn room(&self, buffer: usize) -> usize {
        self.plain[buffer].len() / 8 * 9 + 1024
    }

    pub fn too_little_room(&self, buffer: usize) -> usize {
        (if self.op == Op::Compress {
            self.packed[buffer].len()
        } else {
            self.plain[buffer].len()
        } / 2)
            .max(1)
    }
}

/// One thread's check.
pub struct Checker {
    /// Each buffer's last sound output. An engine mostly repeats it, and comparing is far cheaper than inflating.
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

    pub fn is_sound(&mut self, workload: &Workload, buffer: usize, output: &[u8]) -> bool {
        let (plain, known) = (workload.plain[buffer], &mut self.known[buffer]);
        if workload.op == Op::Decompress || (!known.is_empty() && output == known) {
            return workload.op == Op::Compress || output == plain;
        }
        self.decoder.reset(false);
        self.decoded.resize(plain.len() + 1, 0);
        let has_ended = matches!(
            self.decoder
                .decompress(output, &mut self.decoded, FlushDecompress::Finish),
            Ok(flate2::Status::StreamEnd)
        );
        let is_sound = has_ended
            && self.decoder.total_in() == output.len() as u64
            && self.decoded[..self.decoder.total_out() as usize] == *plain;
        if is_sound {
            output.clone_into(known);
        }
        is_sound
    }
}
