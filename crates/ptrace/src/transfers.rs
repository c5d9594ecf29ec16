//! Recognises blocked writes that may have moved part of their data.
//!
//! A stop makes such a call return a short count, and that cannot be hidden by a restart.

use crate::call::Call;
use crate::memory::Memory;
use crate::waits::is_sendfile;

/// `PIPE_BUF`: a write of up to this many bytes is not split.
const WHOLE_WRITE: u64 = 4096;

pub fn would_be_cut_short(call: &Call, memory: &Memory) -> bool {
    let [_, buffer, count, fourth, ..] = call.arguments;
    match call.number {
        libc::SYS_write | libc::SYS_sendto => count > WHOLE_WRITE,
        libc::SYS_writev | libc::SYS_pwritev2 => vectors_are_large(memory, buffer, count),
        libc::SYS_sendmsg => message_is_large(memory, buffer),
        libc::SYS_sendmmsg => count as u32 > 1 || message_is_large(memory, buffer),
        _ => is_sendfile(call) && fourth > WHOLE_WRITE,
    }
}

fn message_is_large(memory: &Memory, header: u64) -> bool {
    let fields = header.wrapping_add(std::mem::offset_of!(libc::msghdr, msg_iov) as u64);
    memory
        .read_words(fields)
        .is_ok_and(|[vectors, count]| vectors_are_large(memory, vectors, count))
}

fn vectors_are_large(memory: &Memory, vectors: u64, count: u64) -> bool {
    let mut total = 0_u64;
    for index in 0..count.min(libc::UIO_MAXIOV as u64) {
        let vector = vectors.wrapping_add(index * size_of::<libc::iovec>() as u64);
        let Ok([_base, length]) = memory.read_words(vector) else {
            break;
        };
        total = total.saturating_add(length);
        if total > WHOLE_WRITE {
            return true;
        }
    }
    false
}
