//! What the planner decides. A plan does not depend on where the file or its stubs are mapped.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::refusal::Refusal;

/// The decision for every function of a file. The lists are sorted by address.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub functions: Vec<FunctionPlan>,
    pub refused: Vec<RefusedFunction>,
    /// Each has an [`Entry::SystemCall`] and one region, and no exits.
    pub system_calls: Vec<FunctionPlan>,
}

/// A function that must be left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedFunction {
    pub start: u64,
    pub reason: Refusal,
}

/// How to patch one function. Its changes depend on each other, so apply all of them or none.
/// They share no byte with those of another function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionPlan {
    pub start: u64,
    pub entry: Entry,
    /// The addresses of its returns and tail calls, sorted.
    pub exits: Vec<u64>,
    /// The targets of its direct tail calls, sorted and distinct.
    pub tail_targets: Vec<u64>,
    /// Sorted by address.
    pub regions: Vec<Region>,
    /// The addresses of calls and jumps that stay in place, and get a target in the stub.
    pub retargeted: Vec<u64>,
}

/// Where a function's entry hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    /// Before the instruction at `address`. Only a landing marker or the signing of the return
    /// address comes earlier, so the stack and the arguments are as the caller left them.
    First { address: u64 },
    /// Between the function's first call and its callee, because the call comes too early to leave
    /// room for a jump. The stack has grown by `stack_bytes`, the call's return address included.
    FirstCall { address: u64, stack_bytes: u32 },
    /// Before the system call at `address`, and not in a function's plan. A second hook follows the call.
    SystemCall { address: u64, number: Option<u32> },
}

/// Instructions that are displaced to a stub, and replaced by a jump to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// The displaced instructions. The jump may run on into dead padding after them.
    pub code: Range<u64>,
    pub route: Route,
}

/// How control gets from a region's first byte to the stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Jump,
    /// By a short jump to a full jump at `address`.
    Hop {
        address: u64,
    },
    /// Only jumps lead to the region, and all are redirected. Its own bytes stay as they are.
    Redirected,
}
