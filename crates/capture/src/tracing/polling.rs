//! Tells the loop of a DPDK poller from other hot code.
//!
//! A poller with no packets spins through its receive function tens of millions of times a second. Counting
//! those calls takes time that the thread had no use for. So they are no reason to remove the very
//! functions that its author wants to see.

use std::sync::LazyLock;

use taillight_analysis::Patterns;

/// How DPDK's drivers name the function that asks a queue for a burst.
static POLL_NAMES: LazyLock<Patterns> = LazyLock::new(|| {
    Patterns::new([
        "eth_*_rx",
        "eth_*_rx_zc",
        "dpaa*_rx",
        "*_recv_*pkts*",
        "*_rx_burst*",
        "*_dequeue_*burst*",
    ])
});

pub fn is_poll(name: &str) -> bool {
    POLL_NAMES.matches(name)
}

/// One thread's counted calls of one function, over a short time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CountedCalls {
    pub group: u32,
    pub calls: u64,
    /// The most levels of calls that any call of the function has made.
    pub height: u32,
    pub is_poll: bool,
}

/// Takes the polls out of one thread's `counted`, and the functions that may be their callers: those that
/// make more levels of calls, and are called no more often.
pub fn remove_poll_loop(counted: &mut Vec<CountedCalls>) {
    let polls = || counted.iter().filter(|function| function.is_poll);
    let Some(poll_height) = polls().map(|poll| poll.height).min() else {
        return;
    };
    let poll_calls: u64 = polls().map(|poll| poll.calls).sum();
    // The counts are not read at one instant.
    let most_calls = poll_calls + poll_calls / 8;
    counted.retain(|function| {
        !function.is_poll && (function.height <= poll_height || function.calls > most_calls)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left_of(functions: &[(&str, u64, u32)]) -> Vec<u32> {
        let numbered = (0..).zip(functions);
        let mut counted =
            Vec::from_iter(
                numbered.map(|(group, &(name, calls, height))| CountedCalls {
                    group,
                    calls,
                    height,
                    is_poll: is_poll(name),
                }),
            );
        remove_poll_loop(&mut counted);
        Vec::from_iter(counted.iter().map(|function| function.group))
    }

    #[test]
    fn a_poll_and_its_caller_are_spared_and_work_on_each_packet_is_not() {
        let functions = [
            ("forward", 1001, 3),
            ("i40e_recv_scattered_pkts_vec_avx2", 1000, 1),
            ("classify", 32_000, 2),
            ("read_clock", 1000, 0),
        ];
        assert_eq!(left_of(&functions), [2, 3]);
    }

    #[test]
    fn a_loop_with_no_poll_is_not_spared() {
        let functions = [("step", 1000, 1), ("queue_dequeue", 1000, 0)];
        assert_eq!(left_of(&functions), [0, 1]);
    }
}
