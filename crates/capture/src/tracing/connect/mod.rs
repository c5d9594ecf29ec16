//! How a target's processes find the recorder, and how the recorder maps their shared memory.
//!
//! The recorder creates a [`session`]. A process learns the session's address from its environment,
//! creates a [`segment`] of its own, and posts the segment's id in the session, where the
//! [`acceptor`] picks it up. A dormant process already has its segment when the recorder comes to
//! [`attach`]. Either way, the recorder then holds an [`image`] of the process.

pub mod acceptor;
pub mod attach;
pub mod image;
pub mod segment;
pub mod session;
