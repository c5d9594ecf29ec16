//! What the two architectures' hook code has in common.

/// One call of the runtime's hook.
#[derive(Clone, Copy)]
pub struct HookCall {
    /// Where the code goes.
    pub address: u64,
    /// The address of the word that points to the hook.
    pub pointer: u64,
    /// What the hook is passed.
    pub word: u32,
    /// How far the function has already moved the stack pointer.
    pub stack_bytes: u32,
}

/// From `offset` in a hook's code on, the stack pointer is lower by `stack_bytes`.
#[derive(Clone, Copy)]
pub struct StackChange {
    pub offset: u32,
    pub stack_bytes: u32,
}
