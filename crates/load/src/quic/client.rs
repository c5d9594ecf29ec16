//! Sends each message as one stream, over connections that come back when they end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::results::{LoadStats, Loss, UnsentReason};
use bytes::BytesMut;
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, ConnectionError, DatagramEvent, Dir, Endpoint, Event,
    TransportConfig, TransportErrorCode,
};
use quinn_udp::UdpSocketState;
use taillight_builder::clock::now_ns;

use super::link::Link;
use super::tls;
use super::wire::Wire;
use crate::lane::Transport;
use crate::ledger::Ledger;
use crate::sockets::Sockets;
use crate::{Error, Plan, Result, cannot};

const BATCH: usize = 256;
/// About what one system call sends. More would queue inside the connection, and fall out of the cache.
const BATCH_BYTES: usize = 56 << 10;
const RETRY: Duration = Duration::from_millis(20);
const SHORTEST_IDLE: Duration = Duration::from_secs(2);
const CLOSED: &str = "its port is closed";
/// TLS's alerts.
const NO_APPLICATION_PROTOCOL: u8 = 120;
const HANDSHAKE_FAILURE: u8 = 40;

/// A socket, and the connection that it has now.
struct Port {
    state: UdpSocketState,
    endpoint: Endpoint,
    link: Option<Link>,
    /// With no connection, when to try again.
    timer: Instant,
    heard: u64,
    /// Since when a connection that was up has been down.
    down_since: Option<u64>,
    failure: Option<String>,
}

pub struct Client<'a> {
    plan: &'a Plan,
    address: SocketAddr,
    config: ClientConfig,
    sockets: Sockets,
    ports: Vec<Port>,
    wire: Wire,
    turn: usize,
    unflushed: Option<usize>,
    /// No port's timer is earlier.
    timer: Instant,
    ready: Vec<usize>,
    batch: usize,
    /// Messages are cut from its front, so that many share an allocation.
    messages: BytesMut,
    /// Outages have been counted up to here, so that those of several connections count once.
    outage_until: u64,
}

fn explain(error: &ConnectionError, alpn: &str) -> String {
    let is = |code, alert| code == TransportErrorCode::crypto(alert);
    match error {
        ConnectionError::TimedOut => "it does not answer".into(),
        ConnectionError::ConnectionClosed(it)
            if is(it.error_code, NO_APPLICATION_PROTOCOL)
                || is(it.error_code, HANDSHAKE_FAILURE) =>
        {
            format!(
                "it refused the handshake, as when it does not speak the ALPN {alpn}. Give --alpn or --preset ({error})"
            )
        }
        ConnectionError::TransportError(it) if it.reason.contains("certificate") => {
            format!(
                "{}. Name its certificate or authority with --ca, or use --insecure",
                it.reason
            )
        }
        _ => error.to_string(),
    }
}

impl<'a> Client<'a> {
    /// Returns once every connection is up.
    pub fn connect(
        plan: &'a Plan,
        address: SocketAddr,
        connections: usize,
        ledger: &mut Ledger,
    ) -> Result<Self> {
        let (mut transport, mut acks, idle) = (
            TransportConfig::default(),
            AckFrequencyConfig::default(),
            SHORTEST_IDLE.max(2 * Duration::from_nanos(plan.timeout_ns)),
        );
        // A peer that has this extension then delays no acknowledgement.
        acks.ack_eliciting_threshold(0_u8.into());
        transport
            .ack_frequency_config(Some(acks))
            .max_idle_timeout(idle.try_into().ok())
            .keep_alive_interval(Some(SHORTEST_IDLE / 2));
        transport
            .send_fairness(false)
            .initial_rtt(Duration::from_millis(100))
            .max_concurrent_bidi_streams(0_u8.into())
            .max_concurrent_uni_streams(0_u8.into());
        let mut config = ClientConfig::new(Arc::new(tls::client(&plan.tls)?));
        config.transport_config(transport.into());
        let (sockets, now) = (
            Sockets::connect(address, connections)
                .map_err(cannot(format!("connect to {}", plan.target)))?,
            Instant::now(),
        );
        let port = |socket: &std::net::UdpSocket| {
            let state = UdpSocketState::new(socket.into()).map_err(cannot("set up a socket"))?;
            let endpoint = Endpoint::new(Arc::default(), None, !state.may_fragment(), None);
            Ok(Port {
                state,
                endpoint,
                link: None,
                timer: now,
                heard: 0,
                down_since: None,
                failure: None,
            })
        };
        let (ports, (turn, ready, messages, outage_until)) = (
            sockets.all.iter().map(port).collect::<Result<_>>()?,
            Default::default(),
        );
        let mut this = Self {
            plan,
            address,
            config,
            sockets,
            ports,
            wire: Wire::new(),
            turn,
            unflushed: None,
            timer: now,
            ready,
            batch: (BATCH_BYTES / plan.messages.largest()).clamp(1, BATCH),
            messages,
            outage_until,
        };
        while !this
            .ports
            .iter()
            .all(|port| port.link.as_ref().is_some_and(|link| link.is_up))
        {
            this.poll(1_000_000, ledger)?;
            if let Some(why) = this.ports.iter().find_map(|port| port.failure.as_ref()) {
                return Err(Error(format!("cannot connect to {}: {why}", plan.target)));
            }
        }
        Ok(this)
    }

    fn count_packets(link: &mut Link, stats: &mut LoadStats) {
        let path = link.connection.stats().path;
        let before = std::mem::replace(&mut link.accounted, (path.sent_packets, path.lost_packets));
        (stats.packets_sent, stats.packets_lost) = (
            stats.packets_sent + path.sent_packets - before.0,
            stats.packets_lost + path.lost_packets - before.1,
        );
    }

    fn count_outage(&mut self, since: Option<u64>, stats: &mut LoadStats) {
        if let Some(since) = since {
            let (from, now) = (since.max(self.outage_until), now_ns());
            (stats.outage_ns, self.outage_until) =
                (stats.outage_ns + now.saturating_sub(from), now);
        }
    }

    /// The messages in flight on it are lost.
    fn hang_up(&mut self, index: usize, why: String, ledger: &mut Ledger) {
        let port = &mut self.ports[index];
        if let Some(mut link) = port.link.take() {
            link.messages()
                .for_each(|message| ledger.lose(message, Loss::Disconnected));
            Self::count_packets(&mut link, &mut ledger.stats);
            port.down_since = port.down_since.or(link.is_up.then_some(port.heard));
        }
        port.endpoint = Endpoint::new(Arc::default(), None, !port.state.may_fragment(), None);
        (port.timer, port.failure) = (Instant::now() + RETRY, Some(why));
        self.timer = self.timer.min(port.timer);
    }

    /// Acts on what a connection has to say, and sends what it has to send.
    fn drive(&mut self, index: usize, ledger: &mut Ledger) {
        let (port, now, instant) = (&mut self.ports[index], now_ns(), Instant::now());
        if port.link.is_none() && port.timer <= instant {
            match port.endpoint.connect(
                instant,
                self.config.clone(),
                self.address,
                &self.plan.target.host,
            ) {
                Ok((handle, connection)) => port.link = Some(Link::new(handle, connection, now)),
                Err(error) => return self.hang_up(index, error.to_string(), ledger),
            }
        }
        let Some(link) = &mut port.link else { return };
        if port.timer <= instant {
            link.connection.handle_timeout(instant);
        }
        while let Some(event) = link.connection.poll_endpoint_events() {
            port.endpoint
                .handle_event(link.handle, event)
                .into_iter()
                .for_each(|event| link.connection.handle_event(event));
        }
        let (mut failure, mut was_down_since) = (None, None);
        while let Some(event) = link.connection.poll() {
            match event {
                Event::Stream(event) => link.take(event, ledger, now),
                Event::Connected => {
                    (link.is_up, was_down_since) = (true, port.down_since.take());
                    ledger.stats.handshakes.add((now - link.began) as f64);
                    ledger.stats.reconnects += u64::from(was_down_since.is_some());
                }
                Event::ConnectionLost { reason } => {
                    failure = Some(explain(&reason, &self.plan.tls.alpn))
                }
                _ => {}
            }
        }
        let is_closed = self
            .wire
            .flush(
                &self.sockets.all[index],
                &port.state,
                &mut link.connection,
                instant,
            )
            .is_err();
        port.timer = link
            .connection
            .poll_timeout()
            .unwrap_or(instant + SHORTEST_IDLE);
        self.timer = self.timer.min(port.timer);
        self.count_outage(was_down_since, &mut ledger.stats);
        failure
            .or_else(|| is_closed.then(|| CLOSED.into()))
            .into_iter()
            .for_each(|why| self.hang_up(index, why, ledger));
    }
}

impl Transport for Client<'_> {
    fn batch(&self) -> usize {
        self.batch
    }

    /// They go out with the next poll, which follows at once.
    fn send(&mut self, count: usize, ledger: &mut Ledger) -> Result<(usize, Option<UnsentReason>)> {
        let (direction, mut obstacle) = (
            if self.plan.is_echo { Dir::Bi } else { Dir::Uni },
            UnsentReason::Connecting,
        );
        for _ in 0..self.ports.len() {
            self.turn = (self.turn + 1) % self.ports.len();
            let Some(link) = self.ports[self.turn]
                .link
                .as_mut()
                .filter(|link| link.is_up)
            else {
                continue;
            };
            let send = |&index: &u64| {
                link.send(direction, index, || {
                    let (messages, sequence) = (&self.plan.messages, ledger.sequence(index));
                    if self.messages.capacity() < messages.template(sequence).len() {
                        self.messages.reserve(BATCH_BYTES);
                    }
                    messages.append(sequence, &mut self.messages);
                    self.messages.split().freeze()
                })
            };
            if let sent @ 1.. = (ledger.next..).take(count).take_while(send).count() {
                self.unflushed = Some(self.turn);
                return Ok((sent, None));
            }
            obstacle = UnsentReason::NoStreamCredit;
        }
        Ok((0, Some(obstacle)))
    }

    fn poll(&mut self, wait_ns: u64, ledger: &mut Ledger) -> Result<()> {
        self.unflushed
            .take()
            .into_iter()
            .for_each(|index| self.drive(index, ledger));
        let wait_ns = if wait_ns > 0 {
            wait_ns.min(
                self.timer
                    .saturating_duration_since(Instant::now())
                    .as_nanos() as u64,
            )
        } else {
            0
        };
        let mut ready = std::mem::take(&mut self.ready);
        self.sockets.ready(wait_ns, &mut ready);
        for &index in &ready {
            let Port {
                state,
                endpoint,
                link,
                heard,
                ..
            } = &mut self.ports[index];
            let deliver = |event, _| {
                if let (DatagramEvent::ConnectionEvent(_, event), Some(link)) =
                    (event, link.as_mut())
                {
                    link.connection.handle_event(event)
                }
            };
            match self
                .wire
                .receive(&self.sockets.all[index], state, endpoint, deliver)
            {
                Ok(true) => {
                    *heard = now_ns();
                    self.drive(index, ledger);
                }
                Ok(false) => {}
                Err(_) => self.hang_up(index, CLOSED.into(), ledger),
            }
        }
        self.ready = ready;
        let now = Instant::now();
        if self.timer <= now {
            (0..self.ports.len()).for_each(|index| {
                if self.ports[index].timer <= now {
                    self.drive(index, ledger)
                }
            });
            self.timer = self
                .ports
                .iter()
                .map(|port| port.timer)
                .min()
                .unwrap_or(now);
        }
        Ok(())
    }

    fn account(&mut self, stats: &mut LoadStats) -> Result<()> {
        self.count_outage(
            self.ports.iter().filter_map(|port| port.down_since).min(),
            stats,
        );
        for link in self
            .ports
            .iter_mut()
            .filter_map(|port| port.link.as_mut())
            .filter(|link| link.is_up)
        {
            Self::count_packets(link, stats);
            stats
                .round_trips
                .add(link.connection.rtt().as_nanos() as f64);
        }
        Ok(())
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        for (Port { link, state, .. }, socket) in self.ports.iter_mut().zip(&self.sockets.all) {
            let Some(Link { connection, .. }) = link else {
                continue;
            };
            connection.close(Instant::now(), 0_u8.into(), Default::default());
            let _ = self.wire.flush(socket, state, connection, Instant::now());
        }
    }
}
