//! Translates one rank's ids into the ids of the merged recording.

use rustc_hash::FxHashMap;

use crate::model::event::{Event, Waker};
use crate::model::ids::{FunctionId, MAX_FUNCTIONS, SamplerId, StackId, ThreadId};
use crate::model::system_call::WaitDetail;

/// The new id of each old id. An id with no definition gets a new id that has none either.
#[derive(Default)]
pub struct IdMap {
    pub functions: FxHashMap<FunctionId, FunctionId>,
    pub samplers: FxHashMap<SamplerId, SamplerId>,
    pub stacks: FxHashMap<StackId, StackId>,
    pub threads: FxHashMap<ThreadId, ThreadId>,
}

impl IdMap {
    pub fn function(&self, old: FunctionId) -> FunctionId {
        self.functions
            .get(&old)
            .copied()
            .unwrap_or(FunctionId(MAX_FUNCTIONS - 1))
    }

    fn sampler(&self, old: SamplerId) -> SamplerId {
        self.samplers
            .get(&old)
            .copied()
            .unwrap_or(SamplerId(u32::MAX))
    }

    fn stack(&self, old: StackId) -> StackId {
        self.stacks.get(&old).copied().unwrap_or(StackId(u32::MAX))
    }

    pub fn thread(&self, old: ThreadId) -> ThreadId {
        self.threads
            .get(&old)
            .copied()
            .unwrap_or(ThreadId(u32::MAX))
    }

    /// The same event, with the new ids.
    #[inline(always)]
    pub fn translate(&self, mut event: Event) -> Event {
        match &mut event {
            Event::Sample { sampler, stack, .. } => {
                *sampler = self.sampler(*sampler);
                *stack = self.stack(*stack);
            }
            Event::SystemCall(call) | Event::Asleep(call) => call.name = self.function(call.name),
            Event::WaitDetail(WaitDetail::Stack(stack)) => *stack = self.stack(*stack),
            Event::Count { sampler, .. } => *sampler = self.sampler(*sampler),
            Event::Woken(Waker::Thread(thread)) | Event::WaitDetail(WaitDetail::Holder(thread)) => {
                *thread = self.thread(*thread)
            }
            Event::Enter { function: name, .. }
            | Event::Resume { function: name, .. }
            | Event::Muting { function: name, .. }
            | Event::Counted { function: name, .. }
            | Event::CallValue { name, .. }
            | Event::Stray(name)
            | Event::WaitDetail(WaitDetail::Object(name))
            | Event::Woken(Waker::Text(name))
            | Event::Begin { name, .. }
            | Event::Continue { name, .. }
            | Event::Value { name, .. }
            | Event::Trigger(name) => *name = self.function(*name),
            Event::Request {
                name,
                stage: second,
                ..
            }
            | Event::Tracepoint {
                name,
                fields: second,
            } => {
                *name = self.function(*name);
                *second = self.function(*second);
            }
            _ => {}
        }
        event
    }
}
