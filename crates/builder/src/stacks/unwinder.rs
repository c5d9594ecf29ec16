//! Unwinds one sample into a list of frames.
//!
//! A perf sample can hold the user registers with a copy of the top of the stack, the chain of
//! return addresses that the kernel found by following frame pointers, or both. The copy is unwound
//! with each file's unwind rules. The kernel's chain goes deeper than the copy, but is right only
//! while every function keeps a frame pointer, so the chain is checked against the same rules.

use taillight_perf::record::Sample;
use taillight_recording::{FrameId, FunctionId};
use taillight_symbols::FileAddress;
use taillight_symbols::unwind::register::{FRAME, INSTRUCTION, STACK};
use taillight_symbols::unwind::{Memory, Registers, Rule, StackCopy, StopReason};

use super::address::{FrameAddress, lookup_addresses};
use super::frames::{FrameTable, KnownFrame, UnwindContext};
use super::owner::runtime_depth;
use crate::added_code::Unpatched;
use crate::address_space::{AddressSpace, Code};

const MAX_FRAMES: usize = 1024;
/// An address that no process maps. Its frame stands for a caller that cannot be found.
const UNKNOWN_CALLER: u64 = 0;

/// Collects the frames of one stack at a time.
pub(super) struct Unwinder {
    pub frames: FrameTable,
    /// The frames found so far, innermost first.
    pub path: Vec<FrameId>,
    /// The lookup addresses of those that are in the sampled process.
    pub user_addresses: Vec<u64>,
    /// The guess for code without an unwind rule: that the code keeps a frame pointer.
    frame_pointer_rule: Rule,
    /// The guess for a function that has not yet moved the stack pointer.
    function_entry_rule: Rule,
}

impl Unwinder {
    pub fn new(frames: FrameTable) -> Self {
        Self {
            frames,
            path: Vec::new(),
            user_addresses: Vec::new(),
            frame_pointer_rule: Rule::by_frame_pointer(),
            function_entry_rule: Rule::at_entry(),
        }
    }

    /// Adds the frame at a lookup address in the sampled process.
    pub fn push_user(&mut self, address: u64, context: UnwindContext) -> &KnownFrame {
        let address = (context.unpatched(address)).map_or(address, |unpatched| unpatched.address);
        self.user_addresses.push(address);
        let frame = self.frames.user_frame(address, context);
        self.path.push(frame.id);
        frame
    }

    fn push_kernel(&mut self, address: u64) {
        self.path.push(self.frames.kernel_frame(address).id);
    }

    /// Adds a frame that has a function and no address.
    pub fn push_function(&mut self, function: FunctionId) {
        self.path.push(self.frames.function_frame(function).id);
    }

    /// Adds the frames of `sample`, which are at least one, and returns why there are no more.
    pub fn unwind(&mut self, sample: &Sample, context: UnwindContext) -> StopReason {
        for address in chain_addresses(sample.kernel_frames) {
            self.push_kernel(address);
        }
        if let Some(registers) = sample.registers {
            return self.unwind_stack_copy(registers, sample, context);
        }
        if let Some(innermost) = chain_addresses(sample.user_frames).next() {
            let frame = self.push_user(innermost, context);
            // The kernel's chain skips the caller of a function that has no frame pointer.
            if sample.user_frames.len() > 1 && frame.lacks_frame_pointer() {
                self.push_user(UNKNOWN_CALLER, context);
            }
            return self.follow_frame_pointers(sample.user_frames, context);
        }
        if !self.path.is_empty() {
            // A thread that is exiting has only its kernel stack.
            return StopReason::Complete;
        }
        // The sample has an instruction pointer and no stack.
        if sample.in_kernel {
            self.push_kernel(sample.address);
        } else {
            self.push_user(sample.address, context);
        }
        StopReason::TooDeep
    }

    /// Replaces the frames of any work of Taillight's runtime with one, so that its system calls and
    /// its time in the kernel are not taken for the program's.
    pub fn fold_runtime_frames(&mut self) {
        let depth = runtime_depth(self.path.iter().map(|&frame| self.frames.owner(frame)));
        if depth > 0
            && let Some(frame) = self.frames.runtime_frame()
        {
            self.path.splice(..depth, [frame]);
        }
    }

    fn unwind_stack_copy(
        &mut self,
        mut registers: Registers,
        sample: &Sample,
        context: UnwindContext,
    ) -> StopReason {
        let stack = StackCopy {
            start: registers[STACK],
            bytes: sample.stack,
        };
        let sampled_frame_pointer = registers[FRAME];
        let mut position = FrameAddress::InstructionPointer(registers[INSTRUCTION]);
        for depth in 0..MAX_FRAMES {
            if let Some(unpatched) = context.unpatched(position.for_lookup()) {
                leave_stub(&mut registers, &stack, unpatched);
                position = FrameAddress::InstructionPointer(unpatched.address);
            }
            let address = position.for_lookup();
            if depth > 0
                && context.space.find(address).is_none()
                && context.injected_runtime_at(address).is_none()
            {
                return StopReason::BadRule;
            }
            self.user_addresses.push(address);
            let frame = self.frames.user_frame(address, context);
            self.path.push(frame.id);

            let was_interrupted = matches!(position, FrameAddress::InstructionPointer(_));
            let entry_rule = &self.function_entry_rule;
            let rule = if let Some(rule) = &frame.rule {
                &**rule
            } else if frame.is_startup_code {
                return StopReason::Complete;
            } else if frame.is_in_file
                && was_interrupted
                && leads_to_code(entry_rule, registers, &stack, context.space)
            {
                entry_rule
            } else {
                &self.frame_pointer_rule
            };

            // The kernel's chain starts at the frame that the sampled frame pointer belongs to.
            if sample.user_frames.len() > 1
                && rule.has_frame_pointer()
                && registers[FRAME] == sampled_frame_pointer
            {
                return self.follow_frame_pointers(sample.user_frames, context);
            }
            if let Err(reason) = rule.step(&mut registers, &stack) {
                // A guessed rule that fails says nothing about where the stack ends.
                let was_guess = frame.rule.is_none();
                return if was_guess {
                    StopReason::BadRule
                } else {
                    reason
                };
            }
            position = if rule.is_signal_frame {
                FrameAddress::InstructionPointer(registers[INSTRUCTION])
            } else {
                FrameAddress::ReturnAddress(registers[INSTRUCTION])
            };
        }
        StopReason::TooDeep
    }

    /// Adds the callers in the kernel's `chain`, up to the first that keeps no frame pointer.
    fn follow_frame_pointers(&mut self, chain: &[[u8; 8]], context: UnwindContext) -> StopReason {
        for address in chain_addresses(chain).skip(1) {
            let Some(code) = context.space.find(address) else {
                break;
            };
            let frame = self.push_user(address, context);
            if frame.is_startup_code || frame.rule.as_deref().is_some_and(Rule::is_outermost) {
                return StopReason::Complete;
            }
            if frame.lacks_frame_pointer() {
                if let Code::File { file, bias, .. } = code
                    && file.is_thread_start(FileAddress::from_run_time(address, *bias))
                {
                    return StopReason::Complete;
                }
                break;
            }
        }
        StopReason::BadRule
    }
}

/// Makes the registers what they would be without the patch.
fn leave_stub(registers: &mut Registers, stack: &StackCopy, unpatched: Unpatched) {
    const LINK: usize = 30;
    if cfg!(target_arch = "aarch64")
        && unpatched.stack_bytes > 0
        && let Some(link) = stack.word(registers[STACK].wrapping_add(8))
        && let Some(register) = registers.get_mut(LINK)
    {
        *register = link;
    }
    registers[STACK] = registers[STACK].wrapping_add(unpatched.stack_bytes.into());
    registers[INSTRUCTION] = unpatched.address;
}

/// The lookup addresses of a call chain as perf stores it.
fn chain_addresses(chain: &[[u8; 8]]) -> impl Iterator<Item = u64> {
    lookup_addresses(chain.iter().map(|word| u64::from_ne_bytes(*word)))
}

/// Whether one step by `rule` gives a return address that lies in mapped code.
fn leads_to_code(
    rule: &Rule,
    mut registers: Registers,
    stack: &StackCopy,
    space: &AddressSpace,
) -> bool {
    rule.step(&mut registers, stack).is_ok() && space.find(registers[INSTRUCTION]).is_some()
}
