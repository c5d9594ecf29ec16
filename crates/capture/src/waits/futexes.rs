//! Tells what a `futex` call does, and to which word.

use taillight_builder::address_space::LoadedFile;
use taillight_recording::{Action, Channel};
use taillight_symbols::{FileAddress, Mapping};

use super::channel::Awaited;

/// What a futex's operation is for, as far as the operation alone says.
pub fn action_of(operation: u32) -> Action {
    match operation as i32 & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => {
            Action::Condition
        }
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => Action::Lock,
        libc::FUTEX_TRYLOCK_PI | libc::FUTEX_FD => Action::Other,
        _ => Action::Wake,
    }
}

pub fn is_private(operation: u32) -> bool {
    operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0
}

/// Whether the operation returns how many sleepers it woke.
pub fn counts_sleepers(operation: u32) -> bool {
    operation as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_UNLOCK_PI
}

/// The mutexes of glibc and of Rust wait on 2, and glibc's read-write locks on 2 or 3.
pub fn is_value_of_lock(value: u32) -> bool {
    matches!(value, 2 | 3)
}

/// `mapping` holds `address`, if the call is not private.
pub fn channel_of(pid: u32, address: u64, mapping: Option<&Mapping>) -> Channel {
    match mapping.filter(|mapping| mapping.is_shared) {
        Some(mapping) => Awaited::SharedFutex {
            inode: mapping.inode,
            offset: mapping
                .offset
                .wrapping_add(address - mapping.addresses.start),
        },
        None => Awaited::PrivateFutex { pid, address },
    }
    .channel()
}

/// The variable that holds `address`, with the offset if the variable is larger than one lock.
pub fn variable_at(address: u64, files: &[LoadedFile]) -> Option<String> {
    /// No lock, condition variable or semaphore is larger.
    const LOCK_BYTES: u64 = 64;
    let variable = files.iter().find_map(|loaded| {
        let binary = loaded.file.binary.as_ref().ok()?;
        binary.variable_at(FileAddress(address.checked_sub(loaded.bias)?))
    })?;
    Some(match variable.offset {
        offset @ 1.. if variable.bytes > LOCK_BYTES => format!("{}+{offset}", variable.name),
        _ => variable.name,
    })
}
