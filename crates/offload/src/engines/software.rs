//! An engine that runs a codec in the calling thread, inside submit.

use crate::engine::pieces;
use crate::{Completion, Engine, Instance, Result, Session, Setup, Status};

/// How one call of a codec ended.
pub enum Flow {
    More,
    End,
    Failed(i32),
}

pub trait Codec {
    /// Makes it ready for another buffer.
    fn reset(&mut self);

    /// Moves both past what it has used. `is_last` says that no input follows, and `is_whole` that there are no other pieces at all.
    fn step(
        &mut self,
        input: &mut &[u8],
        output: &mut &mut [u8],
        is_last: bool,
        is_whole: bool,
    ) -> Flow;
}

pub type MakeCodec = fn(&Setup) -> Result<Box<dyn Codec>>;

#[derive(Default)]
pub struct Slot {
    source: Vec<Vec<u8>>,
    pub destination: Vec<Vec<u8>>,
}

/// A codec, which is made anew for each buffer if the setup says so.
pub struct Stream {
    codec: Box<dyn Codec>,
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

    pub fn run(&mut self, slot: &mut Slot) -> Status {
        match self.fresh.as_ref().map(|(make, setup)| make(setup)) {
            Some(Ok(codec)) => self.codec = codec,
            Some(Err(_)) => return Status::Failed(-1),
            None => self.codec.reset(),
        }
        let is_whole = slot.source.len() == 1 && slot.destination.len() == 1;
        let (mut inputs, mut outputs) = (slot.source.iter(), slot.destination.iter_mut());
        let (mut input, mut output, mut produced): (&[u8], &mut [u8], _) = (&[], &mut [], 0);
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
            let before = (input.len(), output.len());
            let flow = self
                .codec
                .step(&mut input, &mut output, inputs.len() == 0, is_whole);
            produced += before.1 - output.len();
            match flow {
                Flow::End => return Status::Done(produced),
                Flow::Failed(code) => return Status::Failed(code),
                Flow::More if before == (input.len(), output.len()) => return Status::Failed(-1),
                Flow::More => {}
            }
        }
    }
}

/// Moves both past all but the bytes that are left of them.
pub fn advance(input: &mut &[u8], output: &mut &mut [u8], left: (u32, u32)) {
    *input = &input[input.len() - left.0 as usize..];
    let written = output.len() - left.1 as usize;
    *output = &mut std::mem::take(output)[written..];
}

/// With no codec it does nothing.
pub struct Software(pub Option<MakeCodec>);

struct InThread {
    stream: Option<Stream>,
    segments: usize,
    slots: Vec<Slot>,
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
        self.0.is_some()
    }

    fn open(&self, _: usize, setup: &Setup) -> Result<Box<dyn Session>> {
        Ok(Box::new(InThread {
            stream: self.0.map(|make| Stream::new(make, setup)).transpose()?,
            segments: setup.segments,
            slots: Vec::new(),
            done: Vec::new(),
        }))
    }
}

impl Session for InThread {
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
        self.slots[tag as usize]
            .destination
            .iter_mut()
            .for_each(|piece| each(piece));
    }
}
