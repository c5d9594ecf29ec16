//! What planning needs to know of an instruction, on any architecture.

/// One decoded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub len: u8,
    pub flow: Flow,
    pub role: Role,
    pub reference: Option<Reference>,
    /// Whether it is a direct call or jump whose displacement can reach a stub.
    pub reaches_far: bool,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.len)
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call {
        target: u64,
    },
    IndirectCall,
    Jump {
        target: u64,
    },
    ConditionalJump {
        target: u64,
    },
    IndirectJump(Origin),
    Return,
    /// It raises a signal, and compilers put nothing after it.
    Trap,
    Invalid,
}

impl Flow {
    /// The target of a direct jump, conditional or not.
    pub fn jump_target(self) -> Option<u64> {
        match self {
            Flow::Jump { target } | Flow::ConditionalJump { target } => Some(target),
            _ => None,
        }
    }

    pub fn is_call(self) -> bool {
        matches!(self, Flow::Call { .. } | Flow::IndirectCall)
    }

    /// Whether the next instruction can run straight after this one.
    pub fn continues(self) -> bool {
        !matches!(
            self,
            Flow::Jump { .. } | Flow::IndirectJump(_) | Flow::Return | Flow::Trap
        )
    }
}

/// How the target of an indirect jump was made. This tells a `switch` from a tail call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// By an addition, as from a table of offsets.
    Sum,
    /// Loaded from an array, whose address is known if the instruction holds it.
    Element {
        table: Option<u64>,
    },
    /// Loaded from one fixed address, such as a slot of the GOT.
    Variable,
    Unknown,
}

/// What a patch may do with an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Movable,
    /// A `nop`, or another filler that assemblers align code with.
    Padding,
    /// It must stay where an indirect call lands: `endbr64`, `bti` or `paciasp`.
    LandingMarker,
    /// Its address is seen by a callee, the kernel or a signal handler, or it has no far form.
    Pinned,
}

/// An address that an instruction holds, other than the target of a call or a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    /// Computed from the program counter, and put in a register.
    Taken(u64),
    /// Computed from the program counter, and read or written.
    Accessed(u64),
    /// A constant, which may be an address if the file loads at a fixed one.
    Constant(u64),
}

/// What an instruction leaves in the register that holds a system call's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberWrite {
    None,
    Constant(u32),
    Unknown,
}
