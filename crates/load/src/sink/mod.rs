//! `taillight sink`: a UDP or QUIC server that counts or echoes the messages of `taillight load`.

pub(crate) mod counts;
pub(crate) mod options;

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use taillight_builder::clock::now_ns;

pub use self::counts::Counts;
pub use self::options::Options;
use crate::messages::{FROM_CLIENT, SOCKPERF_BYTES, SOCKPERF_FLAGS_AT, WANTS_REPLY};
use crate::mmsg::{BATCH, ReceiveBatch};
use crate::{Result, cannot, quic, sockets};

const LONGEST_SLEEP_NS: u64 = 50_000_000;
const PROGRESS_INTERVAL_NS: u64 = 500_000_000;
/// Holds any datagram. The extra cache line keeps the buffers out of one another's cache sets.
const BUFFER_BYTES: usize = (1 << 16) + 64;

struct UdpServer<'a> {
    socket: UdpSocket,
    options: &'a Options,
    datagrams: ReceiveBatch,
    /// Whether the last poll received nothing.
    was_idle: bool,
}

impl UdpServer<'_> {
    /// Serves the datagrams that have arrived, or else waits up to `wait_ns` for one.
    fn poll(&mut self, wait_ns: u64, counts: &mut Counts) {
        // At a low rate, asking for a single datagram gets its reply out sooner.
        let most = if self.was_idle { 1 } else { BATCH };
        let received_before = counts.received;
        let mut echo_mask = 0;
        if let Ok(datagrams) = self.datagrams.receive(&self.socket, most) {
            for (index, datagram) in datagrams.enumerate() {
                counts.received += 1;
                counts.bytes += datagram.len() as u64;
                let mut wants_reply = self.options.is_echo;
                if self.options.speaks_sockperf && datagram.len() >= SOCKPERF_BYTES {
                    wants_reply = datagram[SOCKPERF_FLAGS_AT] & WANTS_REPLY != 0;
                    datagram[SOCKPERF_FLAGS_AT] &= !FROM_CLIENT;
                }
                echo_mask |= u64::from(wants_reply) << index;
            }
        }
        if echo_mask != 0 {
            counts.echoed += self.datagrams.echo(&self.socket, echo_mask) as u64;
        }
        self.was_idle = counts.received == received_before;
        if self.was_idle {
            sockets::wait(&self.socket, wait_ns);
        }
    }
}

/// Serves until `stop` is set or the duration is over.
///
/// `listening` is called with the bound address once clients may connect, and `show` twice a second.
pub fn serve(
    options: &Options,
    stop: &AtomicBool,
    listening: impl FnOnce(SocketAddr),
    mut show: impl FnMut(&Counts),
) -> Result<Counts> {
    let cannot_listen = || cannot(format!("listen on {}", options.address));
    let socket = sockets::bind(options.address.resolve()?).map_err(cannot_listen())?;
    let address = socket.local_addr().map_err(cannot_listen())?;
    let wait_ns = if options.busy_polls {
        0
    } else {
        LONGEST_SLEEP_NS
    };
    let mut poll: Box<dyn FnMut(&mut Counts)> = if options.address.is_quic {
        let mut server = quic::Server::new(socket, options)?;
        Box::new(move |counts| server.poll(wait_ns, counts))
    } else {
        // A client takes a reply only from the address that it sent to.
        if address.ip().is_unspecified() {
            sockets::report_destinations(&socket).map_err(cannot_listen())?;
        }
        let mut server = UdpServer {
            socket,
            options,
            datagrams: ReceiveBatch::new(BUFFER_BYTES),
            was_idle: true,
        };
        Box::new(move |counts| server.poll(wait_ns, counts))
    };
    listening(address);

    let mut counts = Counts {
        connections: options.address.is_quic.then_some(0),
        ..Counts::default()
    };
    let began = now_ns();
    let mut first_message = None;
    let mut last_progress = 0;
    while !stop.load(Relaxed) {
        let received_before = counts.received;
        poll(&mut counts);
        let now = now_ns();
        if counts.received > received_before {
            counts.duration_ns = now - *first_message.get_or_insert(now);
        }
        if now > last_progress + PROGRESS_INTERVAL_NS {
            last_progress = now;
            show(&counts);
        }
        if options.duration_ns.is_some_and(|ns| now - began > ns) {
            break;
        }
    }
    if counts.duration_ns > 0 {
        counts.rate_per_s =
            Some((counts.received as f64 * 1e9 / counts.duration_ns as f64).round());
    }
    Ok(counts)
}
