//! Random numbers from the kernel, for values that another user must not be able to guess.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

pub fn random() -> io::Result<u64> {
    let mut bytes = [0; size_of::<u64>()];
    // A read of up to 256 bytes is never partial.
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}
