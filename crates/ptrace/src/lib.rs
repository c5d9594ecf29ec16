//! Stops the threads of a process without the program noticing.

mod error;

pub use error::{Obstacle, Prohibition, StopError};
