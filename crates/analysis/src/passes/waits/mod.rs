//! Where threads slept, and in which system calls.
//!
//! | Module | Job |
//! | --- | --- |
//! | `follower` | Joins a thread's system calls and context switches into waits |
//! | `census` | Counts each thread's waits by place |
//! | `idle` | Tells the places where a thread asks for work from those in the middle of it |
//! | `sleeping` | Keeps the waits that slept, if they are few |
//! | `wording` | Names a wait's place and its object |

pub mod census;
pub mod follower;
mod idle;
pub mod sleeping;
pub mod wording;
