//! The engine that runs a software codec in the calling thread, inside submit.
//!
//! zlib and ISA-L implement [`Codec`]. The `worker` engine reuses [`Slot`] and [`Stream`] on its
//! own threads.

use crate::engine::pieces;
use crate::{Completion, Engine, Instance, Result, Session, Setup, Status};

/// The status of a failure that has no error code from the codec.
pub const NO_ERROR_CODE: i32 = -1;

/// Where one call of a codec lies in its request.
#[derive(Clone, Copy)]
pub struct Position {
    /// No more input follows.
    pub is_last: bool,
    /// The source and the destination each have one piece, so a stateless call will do.
    pub is_whole: bool,
}

/// How one call of a codec ended.
pub enum Flow {
    /// The codec needs more input, or more room for output.
    More,
    End,
    Failed(i32),
}

/// A streaming compressor or decompressor.
pub trait Codec {
    /// Prepares the codec for another request.
    fn reset(&mut self);

    /// Processes as much as possible, and advances `input` and `output` past the bytes used.
    fn step(&mut self, input: &mut &[u8], output: &mut &mut [u8], position: Position) -> Flow;
}

pub type MakeCodec = fn(&Setup) -> Result<Box<dyn Codec>>;

/// One request's source and destination, each in pieces.
#[derive(Default)]
pub struct Slot {
    source: Vec<Vec<u8>>,
    pub destination: Vec<Vec<u8>>,
}

/// Runs whole requests through a codec.
pub struct Stream {
    codec: Box<dyn Codec>,
    /// How to make a new codec for each request, if the setup asks for that.
    fresh: Option<(MakeCodec, Setup)>,
}

impl Slot {
    pub fn new(mut source: &[u8], room: usize, segments: usize) -> Self {
        Self {
            source: pieces(source.len(), segments, usize::MAX)
                .filter_map(|length| source.split_off(..length))
                .map(Vec::from)
                .collect(),
            // Not zeroes, whose pages would first be touched in the timed part.
            destination: pieces(room, segments, usize::MAX)
                .map(|length| vec![0xff; length])
                .collect(),
        }
    }
}

impl Stream {
    pub fn new(make: MakeCodec, setup: &Setup) -> Result<Self> {
        Ok(Self {
            codec: make(setup)?,
            fresh: setup.fresh_stream.then(|| (make, setup.clone())),
        })
    }

    /// Compresses or decompresses a slot's source into its destination.
    pub fn run(&mut self, slot: &mut Slot) -> Status {
        match self.fresh.as_ref().map(|(make, setup)| make(setup)) {
            Some(Ok(codec)) => self.codec = codec,
            Some(Err(_)) => return Status::Failed(NO_ERROR_CODE),
            None => self.codec.reset(),
        }
        let is_whole = slot.source.len() == 1 && slot.destination.len() == 1;
        let mut inputs = slot.source.iter();
        let mut outputs = slot.destination.iter_mut();
        let mut input: &[u8] = &[];
        let mut output: &mut [u8] = &mut [];
        let mut produced = 0;
        loop {
            if input.is_empty() {
                input = inputs.next().map_or(&[], Vec::as_slice);
            }
            if output.is_empty() {
                let Some(next) = outputs.next() else {
                    return Status::Overflow;
                };
                output = next;
            }
            let input_before = input.len();
            let output_before = output.len();
            let position = Position {
                is_last: inputs.len() == 0,
                is_whole,
            };
            let flow = self.codec.step(&mut input, &mut output, position);
            produced += output_before - output.len();
            let is_stuck = input.len() == input_before && output.len() == output_before;
            match flow {
                Flow::End => return Status::Done(produced),
                Flow::Failed(code) => return Status::Failed(code),
                Flow::More if is_stuck => return Status::Failed(NO_ERROR_CODE),
                Flow::More => {}
            }
        }
    }
}

/// Advances both buffers, so that only their last `avail_in` and `avail_out` bytes remain.
pub fn advance(input: &mut &[u8], output: &mut &mut [u8], avail_in: u32, avail_out: u32) {
    *input = &input[input.len() - avail_in as usize..];
    let written = output.len() - avail_out as usize;
    *output = &mut std::mem::take(output)[written..];
}

/// The engine for one codec.
pub struct Software {
    make_codec: Option<MakeCodec>,
}

impl Software {
    pub fn new(make_codec: MakeCodec) -> Self {
        Self {
            make_codec: Some(make_codec),
        }
    }

    /// An engine that completes every request without doing any work.
    pub fn no_op() -> Self {
        Self { make_codec: None }
    }
}

struct SoftwareSession {
    stream: Option<Stream>,
    segments: usize,
    slots: Vec<Slot>,
    /// The tag and status of each request that the next poll returns.
    done: Vec<(u32, Status)>,
}

impl Engine for Software {
    fn instances(&self) -> Vec<Instance> {
        vec![Instance {
            name: "the calling thread".into(),
            numa_node: None,
            is_polled: false,
        }]
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn does_work(&self) -> bool {
        self.make_codec.is_some()
    }

    fn open(&self, _: usize, setup: &Setup) -> Result<Box<dyn Session>> {
        Ok(Box::new(SoftwareSession {
            stream: self
                .make_codec
                .map(|make| Stream::new(make, setup))
                .transpose()?,
            segments: setup.segments,
            slots: Vec::new(),
            done: Vec::new(),
        }))
    }
}

impl Session for SoftwareSession {
    fn load(&mut self, source: &[u8], room: usize) -> Result<()> {
        self.slots.push(Slot::new(source, room, self.segments));
        Ok(())
    }

    #[inline]
    fn submit(&mut self, tags: &[u32]) -> Result<usize> {
        for &tag in tags {
            let status = self.stream.as_mut().map_or(Status::Done(0), |stream| {
                stream.run(&mut self.slots[tag as usize])
            });
            self.done.push((tag, status));
        }
        Ok(tags.len())
    }

    #[inline]
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        while let Some((tag, status)) = self.done.pop() {
            completions.push(Completion {
                tag,
                status,
                finished: None,
            });
        }
        Ok(())
    }

    fn destination(&mut self, tag: u32, each: &mut dyn FnMut(&mut [u8])) {
        for piece in &mut self.slots[tag as usize].destination {
            each(piece);
        }
    }
}
