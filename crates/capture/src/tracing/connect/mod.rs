//! How a target's processes find the recorder, and how the recorder maps their shared memory.
//!
//! The recorder creates a [`session`]. A process learns the session's address from its environment,
//! or through [`attach`]. The process then creates a control block ([`image`]) and a ring for each
//! thread, and posts their segment ids in the session, where the [`acceptor`] picks them up.

pub mod acceptor;
pub mod attach;
pub mod image;
pub mod session;
