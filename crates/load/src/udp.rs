//! The UDP transport of a sender thread: each message is one datagram, and so is its reply.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use crate::results::{LoadStats, UnsentReason};
use bytes::BytesMut;
use rustc_hash::FxHashMap;
use taillight_builder::clock::now_ns;

use crate::messages::SEQUENCE_BYTES;
use crate::mmsg::{BATCH, Batch, DatagramRun, LARGEST_DATAGRAM, ReceiveBatch};
use crate::sender::{SendOutcome, Transport};
use crate::sockets::{Sockets, clear_errors, report_all_errors};
use crate::tracker::MessageTracker;
use crate::{Error, Messages, Plan, Result, cannot};

/// If the target's port is refused within this time of the first message, and no reply has come,
/// then nothing ever listened there.
const OPENING_NS: u64 = 100_000_000;

/// One thread's UDP sockets, and the buffers for sending and receiving on them.
pub struct Client<'a> {
    plan: &'a Plan,
    sockets: Sockets,
    /// The socket that sent the last batch. Sockets are used round-robin.
    current_socket: usize,
    batch: Batch,
    /// The outgoing messages, end to end, and how they divide into datagrams.
    bytes: BytesMut,
    runs: Vec<DatagramRun>,
    /// Cleared once the kernel refuses a segmented send.
    has_gso: bool,
    replies: ReceiveBatch,
    ready: Vec<usize>,
    /// For each socket, the highest message index that has had its reply.
    highest_completed: Vec<u64>,
    /// The indices of the messages in flight, by payload. Replayed payloads have no sequence number,
    /// so their replies are matched by content.
    awaited: FxHashMap<&'a [u8], VecDeque<u64>>,
    first_sent: Option<u64>,
    /// Whether the target's port is known to have been open at some time.
    was_open: bool,
}

impl<'a> Client<'a> {
    pub fn connect(plan: &'a Plan, address: SocketAddr, connections: usize) -> Result<Self> {
        let largest = plan.messages.largest();
        let sockets = Sockets::connect(address, connections)
            .map_err(cannot(format!("connect to {}", plan.target)))?;
        for socket in &sockets.all {
            report_all_errors(socket).map_err(cannot("set up a socket"))?;
        }
        let reply_bytes = match plan.messages {
            // The extra byte keeps a longer reply from matching once it is truncated.
            Messages::Replayed(_) => largest + 1,
            Messages::Generated(_) => SEQUENCE_BYTES,
        };
        Ok(Self {
            plan,
            sockets,
            current_socket: 0,
            batch: Batch::new(),
            // Not zeros, so that the pages are touched now and not during the run.
            bytes: vec![1; BATCH * largest][..].into(),
            runs: Vec::new(),
            has_gso: true,
            replies: ReceiveBatch::new(reply_bytes),
            ready: Vec::new(),
            highest_completed: vec![0; connections],
            awaited: FxHashMap::default(),
            first_sent: None,
            was_open: false,
        })
    }

    /// Fills `bytes` and `runs` with the next `count` messages.
    fn pack(&mut self, count: usize, tracker: &MessageTracker) {
        self.bytes.clear();
        self.runs.clear();
        for index in (tracker.next..).take(count) {
            let start = self.bytes.len();
            self.plan
                .messages
                .append(tracker.sequence(index), &mut self.bytes);
            let end = self.bytes.len();
            let datagram_size = end - start;
            if self.has_gso
                && let Some(run) = self.runs.last_mut()
                && run.datagram_size == datagram_size
                && end - run.bytes.start <= LARGEST_DATAGRAM
            {
                run.bytes.end = end;
            } else {
                self.runs.push(DatagramRun {
                    bytes: start..end,
                    datagram_size,
                });
            }
        }
    }

    /// Adds the `count` replayed messages that have just been sent to `awaited`.
    fn await_replies(&mut self, count: usize, tracker: &mut MessageTracker) {
        for index in (tracker.next..).take(count) {
            let payload = self.plan.messages.template(tracker.sequence(index));
            let copies = self.awaited.entry(payload).or_default();
            while let Some(&oldest) = copies.front()
                && oldest < tracker.next
                && !tracker.is_open(oldest)
            {
                copies.pop_front();
            }
            tracker.stats.is_ambiguous |= !copies.is_empty();
            copies.push_back(index);
        }
    }

    /// Counts a socket error, or makes it fatal. The kernel reports an ICMP error for an earlier
    /// datagram on a later call.
    fn handle_error(
        &mut self,
        socket: usize,
        error: io::Error,
        stats: &mut LoadStats,
    ) -> Result<()> {
        clear_errors(&self.sockets.all[socket]);
        let target = &self.plan.target;
        match error.raw_os_error() {
            // The kernel has learnt the path's MTU, and fragments from now on.
            Some(libc::EMSGSIZE) => stats.too_big += 1,
            Some(libc::ECONNREFUSED) if !self.was_open => {
                return Err(Error(format!(
                    "nothing listens on {target}: its port is closed"
                )));
            }
            Some(libc::ECONNREFUSED) => stats.port_closed += 1,
            Some(libc::EHOSTUNREACH | libc::EHOSTDOWN) if self.was_open => {
                stats.host_unreachable += 1
            }
            _ if self.was_open && is_no_route(&error) => stats.no_route += 1,
            _ => return Err(cannot(format!("send to {target}"))(error)),
        }
        Ok(())
    }
}

/// A link that goes down takes its routes with it, and in IPv6 its addresses too.
fn is_no_route(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENETUNREACH | libc::ENETDOWN | libc::ENODEV | libc::EADDRNOTAVAIL)
    )
}

impl Transport for Client<'_> {
    fn batch_size(&self) -> usize {
        BATCH
    }

    fn send(&mut self, count: usize, tracker: &mut MessageTracker) -> Result<SendOutcome> {
        self.pack(count, tracker);
        self.current_socket = (self.current_socket + 1) % self.sockets.all.len();
        let sent = match self.batch.send(
            &self.sockets.all[self.current_socket],
            &self.bytes,
            &self.runs,
        ) {
            Ok(runs) => self.runs[..runs]
                .iter()
                .map(|run| run.bytes.len() / run.datagram_size)
                .sum(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(SendOutcome::Blocked(UnsentReason::SocketFull));
            }
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                // A queue may drop a part of a segmented send, and report nothing.
                self.has_gso = false;
                tracker.stats.queue_full += 1;
                return Ok(SendOutcome::Blocked(UnsentReason::SocketFull));
            }
            // The device may not segment, or not at this size.
            Err(error)
                if self.has_gso
                    && matches!(
                        error.raw_os_error(),
                        Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE)
                    ) =>
            {
                self.has_gso = false;
                clear_errors(&self.sockets.all[self.current_socket]);
                let was_segmented = self.runs[0].bytes.len() > self.runs[0].datagram_size;
                tracker.stats.too_big +=
                    u64::from(!was_segmented && error.raw_os_error() == Some(libc::EMSGSIZE));
                0
            }
            Err(error) => {
                let is_blocked = is_no_route(&error);
                self.handle_error(self.current_socket, error, &mut tracker.stats)?;
                if is_blocked {
                    return Ok(SendOutcome::Blocked(UnsentReason::NoRoute));
                }
                0
            }
        };
        if !self.was_open {
            let now = now_ns();
            self.was_open = now - *self.first_sent.get_or_insert(now) > OPENING_NS;
        }
        if self.plan.is_echo && matches!(self.plan.messages, Messages::Replayed(_)) {
            self.await_replies(sent, tracker);
        }
        Ok(SendOutcome::Sent(sent))
    }

    fn poll(&mut self, wait_ns: u64, tracker: &mut MessageTracker) -> Result<()> {
        if wait_ns == 0 && !self.plan.is_echo {
            return Ok(());
        }
        self.sockets.ready(wait_ns, &mut self.ready);
        let mut failures = Vec::new();
        for &socket in &self.ready {
            // Asking for only one datagram saves `recvmmsg` a second, failing read.
            let most = if tracker.in_flight() == 1 { 1 } else { BATCH };
            let replies = match self.replies.receive(&self.sockets.all[socket], most) {
                Ok(replies) => replies,
                Err(error) => {
                    failures.push((socket, error));
                    continue;
                }
            };
            if !self.plan.is_echo {
                continue;
            }
            let now = now_ns();
            for reply in replies {
                let index = match self.plan.messages {
                    Messages::Generated(_) => reply
                        .first_chunk()
                        .and_then(|number| tracker.index_of(u64::from_be_bytes(*number))),
                    Messages::Replayed(_) => self.awaited.get_mut(&*reply).and_then(|copies| {
                        std::iter::from_fn(|| copies.pop_front())
                            .find(|&index| tracker.is_open(index))
                    }),
                };
                tracker.complete(index, &mut self.highest_completed[socket], now);
                self.was_open = true;
            }
        }
        for (socket, error) in failures {
            self.handle_error(socket, error, &mut tracker.stats)?;
        }
        Ok(())
    }

    fn finish_step(&mut self, stats: &mut LoadStats) -> Result<()> {
        for socket in 0..self.sockets.all.len() {
            if let Ok(Some(error)) = self.sockets.all[socket].take_error() {
                self.handle_error(socket, error, stats)?;
            }
            clear_errors(&self.sockets.all[socket]);
        }
        Ok(())
    }
}
