//! Sends each message as one datagram.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::ops::Range;

use crate::results::{LoadStats, UnsentReason};
use bytes::BytesMut;
use rustc_hash::FxHashMap;
use taillight_builder::clock::now_ns;

use crate::lane::Transport;
use crate::ledger::Ledger;
use crate::sockets::Sockets;
use crate::sys::{BATCH, Batch, Inbox, LARGEST_DATAGRAM};
use crate::{Error, Messages, Plan, Result, cannot};

/// A port that is closed within this time of the first message, with no reply before, was never open.
const OPENING_NS: u64 = 100_000_000;

pub struct Client<'a> {
    plan: &'a Plan,
    sockets: Sockets,
    turn: usize,
    batch: Batch,
    bytes: BytesMut,
    /// Each run of messages of one size, with that size.
    runs: Vec<(Range<usize>, usize)>,
    has_gso: bool,
    inbox: Inbox,
    ready: Vec<usize>,
    /// For each socket, the highest index that has come back.
    latest: Vec<u64>,
    /// Replayed payloads have no sequence number, so their replies are known by their contents.
    awaited: FxHashMap<&'a [u8], VecDeque<u64>>,
    first_sent: Option<u64>,
    was_open: bool,
}

impl<'a> Client<'a> {
    pub fn connect(plan: &'a Plan, address: SocketAddr, connections: usize) -> Result<Self> {
        let (largest, (turn, runs, ready, awaited, first_sent, was_open)) =
            (plan.messages.largest(), Default::default());
        let sockets = Sockets::connect(address, connections)
            .map_err(cannot(format!("connect to {}", plan.target)))?;
        let inbox = Inbox::new(if matches!(plan.messages, Messages::Replayed(_)) {
            largest + 1
        } else {
            8
        });
        Ok(Self {
            plan,
            sockets,
            turn,
            batch: Batch::new(),
            bytes: vec![1; BATCH * largest][..].into(),
            runs,
            has_gso: true,
            inbox,
            ready,
            latest: vec![0; connections],
            awaited,
            first_sent,
            was_open,
        })
    }

    fn pack(&mut self, count: usize, ledger: &Ledger) {
        self.bytes.clear();
        self.runs.clear();
        for index in (ledger.next..).take(count) {
            let start = self.bytes.len();
            self.plan
                .messages
                .append(ledger.sequence(index), &mut self.bytes);
            let (size, end) = (self.bytes.len() - start, self.bytes.len());
            match self.runs.last_mut().filter(|run| {
                self.has_gso && run.1 == size && end - run.0.start <= LARGEST_DATAGRAM
            }) {
                Some(run) => run.0.end = end,
                None => self.runs.push((start..end, size)),
            }
        }
    }

    /// The kernel reports an earlier message's fate on a later call.
    fn fail(&mut self, error: io::Error, stats: &mut LoadStats) -> Result<()> {
        match error.kind() {
            ErrorKind::ConnectionRefused if !self.was_open => Err(Error(format!(
                "nothing listens on {}: its port is closed",
                self.plan.target
            ))),
            ErrorKind::ConnectionRefused
            | ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
                if self.was_open =>
            {
                stats.unreachable += 1;
                Ok(())
            }
            _ => Err(cannot(format!("send to {}", self.plan.target))(error)),
        }
    }
}

impl Transport for Client<'_> {
    fn batch(&self) -> usize {
        BATCH
    }

    fn send(&mut self, count: usize, ledger: &mut Ledger) -> Result<(usize, Option<UnsentReason>)> {
        self.pack(count, ledger);
        self.turn = (self.turn + 1) % self.sockets.all.len();
        let sent = match self
            .batch
            .send(&self.sockets.all[self.turn], &self.bytes, &self.runs)
        {
            Ok(runs) => self.runs[..runs]
                .iter()
                .map(|(run, size)| run.len() / size)
                .sum(),
            Err(error)
                if error.kind() == ErrorKind::WouldBlock
                    || error.raw_os_error() == Some(libc::ENOBUFS) =>
            {
                return Ok((0, Some(UnsentReason::SocketFull)));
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
                0
            }
            Err(error) => self.fail(error, &mut ledger.stats).map(|()| 0)?,
        };
        if !self.was_open {
            let now = now_ns();
            self.was_open = now - *self.first_sent.get_or_insert(now) > OPENING_NS;
        }
        if self.plan.is_echo && matches!(self.plan.messages, Messages::Replayed(_)) {
            for index in (ledger.next..).take(sent) {
                let copies = self
                    .awaited
                    .entry(self.plan.messages.template(ledger.sequence(index)))
                    .or_default();
                while copies
                    .front()
                    .is_some_and(|&old| old < ledger.next && !ledger.is_open(old))
                {
                    copies.pop_front();
                }
                ledger.stats.is_ambiguous |= !copies.is_empty();
                copies.push_back(index);
            }
        }
        Ok((sent, None))
    }

    fn poll(&mut self, wait_ns: u64, ledger: &mut Ledger) -> Result<()> {
        if wait_ns == 0 && !self.plan.is_echo {
            return Ok(());
        }
        self.sockets.ready(wait_ns, &mut self.ready);
        let mut failure = None;
        for &socket in &self.ready {
            // Asking for one alone spares a second look at the socket, when only one is awaited.
            let most = if ledger.in_flight() == 1 { 1 } else { BATCH };
            let Ok(replies) = self
                .inbox
                .receive(&self.sockets.all[socket], most)
                .map_err(|error| failure = Some(error))
            else {
                continue;
            };
            let now = now_ns();
            for reply in replies.filter(|_| self.plan.is_echo) {
                let index = match self.plan.messages {
                    Messages::Generated(_) => reply
                        .first_chunk()
                        .and_then(|number| ledger.index_of(u64::from_be_bytes(*number))),
                    Messages::Replayed(_) => self.awaited.get_mut(&*reply).and_then(|copies| {
                        std::iter::from_fn(|| copies.pop_front()).find(|&it| ledger.is_open(it))
                    }),
                };
                ledger.complete(index, &mut self.latest[socket], now);
                self.was_open = true;
            }
        }
        failure.map_or(Ok(()), |error| self.fail(error, &mut ledger.stats))
    }

    fn account(&mut self, stats: &mut LoadStats) -> Result<()> {
        let error = self
            .sockets
            .all
            .iter()
            .find_map(|socket| socket.take_error().ok()?);
        error.map_or(Ok(()), |error| self.fail(error, stats))
    }
}
