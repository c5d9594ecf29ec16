//! The matching server, which counts or echoes.

use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use taillight_builder::clock::now_ns;

use crate::messages::{FROM_CLIENT, SOCKPERF_BYTES, SOCKPERF_FLAGS_AT, WANTS_REPLY};
use crate::sys::{BATCH, Inbox};
use crate::{Address, Result, Tls, cannot, quic, sockets};

const LONGEST_SLEEP_NS: u64 = 50_000_000;
const PROGRESS_NS: u64 = 500_000_000;

pub struct Options {
    pub address: Address,
    pub is_echo: bool,
    pub speaks_sockperf: bool,
    pub duration_ns: Option<u64>,
    pub busy_polls: bool,
    pub tls: Tls,
    pub retries: bool,
    /// The files of its certificates and its key. With none it makes its own.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub certificate_out: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    pub received: u64,
    pub bytes: u64,
    pub echoed: u64,
    /// QUIC's.
    pub connections: Option<u64>,
    /// From the first message to the last.
    pub duration_ns: u64,
    pub rate_per_s: Option<f64>,
}

impl Counts {
    pub(crate) fn note(&mut self, messages: u64, were_echoed: bool) {
        (self.received, self.echoed) = (
            self.received + messages,
            self.echoed + if were_echoed { messages } else { 0 },
        );
    }
}

/// At a low rate the next datagram is asked for alone, which answers it sooner.
fn serve_udp(
    socket: &UdpSocket,
    inbox: &mut Inbox,
    options: &Options,
    was_idle: bool,
    counts: &mut Counts,
) -> bool {
    let (mut chosen, before) = (0, counts.received);
    for (index, datagram) in inbox
        .receive(socket, if was_idle { 1 } else { BATCH })
        .into_iter()
        .flatten()
        .enumerate()
    {
        counts.note(1, false);
        counts.bytes += datagram.len() as u64;
        let mut wants_reply = options.is_echo;
        if options.speaks_sockperf && datagram.len() >= SOCKPERF_BYTES {
            wants_reply = datagram[SOCKPERF_FLAGS_AT] & WANTS_REPLY != 0;
            datagram[SOCKPERF_FLAGS_AT] &= !FROM_CLIENT;
        }
        chosen |= u64::from(wants_reply) << index;
    }
    if chosen != 0 {
        counts.echoed += inbox.echo(socket, chosen) as u64;
    }
    counts.received == before
}

/// Serves until `stop` is set or its time is up. `listening` gets its address once clients may come.
pub fn serve(
    options: &Options,
    stop: &AtomicBool,
    listening: impl FnOnce(SocketAddr),
    mut show: impl FnMut(&Counts),
) -> Result<Counts> {
    let socket = sockets::bind(options.address.resolve()?)
        .and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (address, socket) = socket.map_err(cannot(format!("listen on {}", options.address)))?;
    let wait_ns = if options.busy_polls {
        0
    } else {
        LONGEST_SLEEP_NS
    };
    let mut poll: Box<dyn FnMut(&mut Counts)> = if options.address.is_quic {
        let mut server = quic::Server::new(socket, options)?;
        Box::new(move |counts| server.poll(wait_ns, counts))
    } else {
        let (mut inbox, mut was_idle) = (Inbox::new((1 << 16) + 64), true);
        Box::new(move |counts| {
            was_idle = serve_udp(&socket, &mut inbox, options, was_idle, counts);
            sockets::wait(&socket, if was_idle { wait_ns } else { 0 });
        })
    };
    listening(address);
    let mut counts = Counts {
        connections: options.address.is_quic.then_some(0),
        ..Counts::default()
    };
    let (began, mut first, mut shown) = (now_ns(), None, 0);
    while !stop.load(Relaxed) {
        let before = counts.received;
        poll(&mut counts);
        let now = now_ns();
        if counts.received > before {
            counts.duration_ns = now - *first.get_or_insert(now);
        }
        if now > shown + PROGRESS_NS {
            shown = now;
            show(&counts);
        }
        if options.duration_ns.is_some_and(|ns| now - began > ns) {
            break;
        }
    }
    counts.rate_per_s = (counts.duration_ns > 0)
        .then(|| (counts.received as f64 * 1e9 / counts.duration_ns as f64).round());
    Ok(counts)
}
