//! The QUIC transport of a sender thread: each message is one stream.
//!
//! Every connection has its own socket and endpoint. A connection that is lost is made again.

use std::net::{SocketAddr, UdpSocket};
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

use super::connection::ClientConnection;
use super::datagrams::DatagramIo;
use super::tls;
use crate::sender::{SendOutcome, Transport};
use crate::sockets::Sockets;
use crate::tracker::MessageTracker;
use crate::{Error, Plan, Result, cannot};

/// The most messages in one send.
const BATCH: usize = 256;
/// About what one system call sends. More would queue in the connection, and fall out of the cache.
const BATCH_BYTES: usize = 56 << 10;
const RECONNECT_DELAY: Duration = Duration::from_millis(20);
/// If the target closes a connection this soon after its start, the target is taken to be limiting
/// connections, and the delay before reconnecting doubles.
const REJECTED_WITHIN_NS: u64 = 1_000_000_000;
/// Agave, a Solana validator, accepts 8 connections a minute from one address.
const LONGEST_RECONNECT_DELAY: Duration = Duration::from_secs(8);
/// More handshakes at once would queue at the target until they time out.
const CONCURRENT_HANDSHAKES: usize = 32;
const SHORTEST_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// The wait in each poll while the first handshakes are under way.
const HANDSHAKE_POLL_NS: u64 = 1_000_000;
const PORT_CLOSED: &str = "its port is closed";
/// TLS alert numbers.
const NO_APPLICATION_PROTOCOL: u8 = 120;
const HANDSHAKE_FAILURE: u8 = 40;

/// The QUIC state of one socket, which outlives the socket's connections.
struct Slot {
    state: UdpSocketState,
    endpoint: Endpoint,
    connection: Option<ClientConnection>,
    /// The connection's next timeout or, with no connection, when to connect again.
    timer: Instant,
    /// When the last datagram arrived, in nanoseconds.
    last_received: u64,
    /// The start of the current outage, if a connection was up before.
    down_since: Option<u64>,
    reconnect_delay: Duration,
    /// Why the last connection ended.
    failure: Option<String>,
}

/// One thread's QUIC connections.
pub struct Client<'a> {
    plan: &'a Plan,
    address: SocketAddr,
    config: ClientConfig,
    sockets: Sockets,
    /// One for each socket, with the same index.
    slots: Vec<Slot>,
    io: DatagramIo,
    /// The slot that sent the last batch. Slots are used round-robin.
    current_slot: usize,
    /// The slot whose new messages the next poll must transmit.
    unflushed: Option<usize>,
    /// No slot's timer is earlier.
    timer: Instant,
    ready: Vec<usize>,
    batch_size: usize,
    /// Payloads are split off the front of this buffer, so that many share one allocation.
    payloads: BytesMut,
    /// Outage time has been counted up to here, so that overlapping outages count once.
    outage_until: u64,
}

fn new_endpoint(state: &UdpSocketState) -> Endpoint {
    let allows_mtu_discovery = !state.may_fragment();
    Endpoint::new(Arc::default(), None, allows_mtu_discovery, None)
}

impl Slot {
    /// A slot that connects when it is driven at `timer` or later.
    fn new(socket: &UdpSocket, timer: Instant) -> Result<Self> {
        let state = UdpSocketState::new(socket.into()).map_err(cannot("set up a socket"))?;
        Ok(Self {
            endpoint: new_endpoint(&state),
            state,
            connection: None,
            timer,
            reconnect_delay: RECONNECT_DELAY,
            last_received: 0,
            down_since: None,
            failure: None,
        })
    }

    /// The connection, if its handshake has completed.
    fn established(&mut self) -> Option<&mut ClientConnection> {
        self.connection
            .as_mut()
            .filter(|connection| connection.is_up)
    }
}

fn client_config(plan: &Plan) -> Result<ClientConfig> {
    // A peer that has the ACK frequency extension then delays no acknowledgement.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(0_u8.into());
    let idle_timeout = SHORTEST_IDLE_TIMEOUT.max(2 * Duration::from_nanos(plan.timeout_ns));
    let mut transport = TransportConfig::default();
    transport
        .ack_frequency_config(Some(acks))
        .max_idle_timeout(idle_timeout.try_into().ok())
        .keep_alive_interval(Some(SHORTEST_IDLE_TIMEOUT / 2))
        .send_fairness(false)
        .initial_rtt(INITIAL_RTT)
        .max_concurrent_bidi_streams(0_u8.into())
        .max_concurrent_uni_streams(0_u8.into());
    let mut config = ClientConfig::new(Arc::new(tls::client(&plan.tls)?));
    config.transport_config(transport.into());
    Ok(config)
}

/// Tells the user why a connection failed, with a remedy where the cause is known.
fn explain(error: &ConnectionError, alpn: &str) -> String {
    let is_alert = |code, alert| code == TransportErrorCode::crypto(alert);
    match error {
        ConnectionError::TimedOut => "it does not answer".into(),
        ConnectionError::ConnectionClosed(close)
            if is_alert(close.error_code, NO_APPLICATION_PROTOCOL)
                || is_alert(close.error_code, HANDSHAKE_FAILURE) =>
        {
            format!(
                "it refused the handshake, as when it does not speak the ALPN {alpn}. Give --alpn or --preset ({error})"
            )
        }
        ConnectionError::TransportError(cause) if cause.reason.contains("certificate") => {
            format!(
                "{}. Name its certificate or authority with --ca, or use --insecure",
                cause.reason
            )
        }
        ConnectionError::ApplicationClosed(_) => {
            format!(
                "it closed the connection at once, as when it limits those of one address. Try fewer --connections ({error})"
            )
        }
        _ => error.to_string(),
    }
}

impl<'a> Client<'a> {
    /// Returns once every connection is up, or as soon as one fails.
    pub fn connect(
        plan: &'a Plan,
        address: SocketAddr,
        connections: usize,
        tracker: &mut MessageTracker,
    ) -> Result<Self> {
        let config = client_config(plan)?;
        let sockets = Sockets::connect(address, connections)
            .map_err(cannot(format!("connect to {}", plan.target)))?;
        let now = Instant::now();
        let never = now + Duration::from_secs(u32::MAX.into());
        let slots = sockets
            .all
            .iter()
            .map(|socket| Slot::new(socket, never))
            .collect::<Result<_>>()?;
        let mut client = Self {
            plan,
            address,
            config,
            sockets,
            slots,
            io: DatagramIo::new(),
            current_slot: 0,
            unflushed: None,
            timer: now,
            ready: Vec::new(),
            batch_size: (BATCH_BYTES / plan.messages.largest()).clamp(1, BATCH),
            payloads: BytesMut::new(),
            outage_until: 0,
        };
        let mut unstarted = 0..connections;
        let mut handshaking = Vec::new();
        loop {
            for index in unstarted
                .by_ref()
                .take(CONCURRENT_HANDSHAKES - handshaking.len())
            {
                client.slots[index].timer = now;
                client.drive(index, tracker);
                handshaking.push(index);
            }
            if handshaking.is_empty() {
                break;
            }
            client.poll(HANDSHAKE_POLL_NS, tracker)?;
            handshaking.retain(|&index| client.slots[index].established().is_none());
            if let Some(why) = handshaking
                .iter()
                .find_map(|&index| client.slots[index].failure.as_ref())
            {
                return Err(Error(format!("cannot connect to {}: {why}", plan.target)));
            }
        }
        Ok(client)
    }

    /// Counts the time from `since` until now as an outage, except for any part already counted.
    fn count_outage(&mut self, since: u64, stats: &mut LoadStats) {
        let now = now_ns();
        stats.outage_ns += now.saturating_sub(since.max(self.outage_until));
        self.outage_until = now;
    }

    /// Drops a slot's connection, whose messages in flight are lost, and schedules a new one.
    fn disconnect(&mut self, index: usize, why: String, tracker: &mut MessageTracker) {
        let slot = &mut self.slots[index];
        if let Some(mut connection) = slot.connection.take() {
            for message in connection.messages() {
                tracker.lose(message, Loss::Disconnected);
            }
            connection.count_packets(&mut tracker.stats);
            if connection.is_up {
                slot.down_since.get_or_insert(slot.last_received);
            }
        }
        slot.endpoint = new_endpoint(&slot.state);
        slot.timer = Instant::now() + slot.reconnect_delay;
        slot.failure = Some(why);
        self.timer = self.timer.min(slot.timer);
    }

    /// Connects a slot if that is due, handles its timer and its events, and transmits its packets.
    fn drive(&mut self, index: usize, tracker: &mut MessageTracker) {
        let slot = &mut self.slots[index];
        let now = now_ns();
        let instant = Instant::now();
        if slot.connection.is_none() && slot.timer <= instant {
            let host = &self.plan.target.host;
            match slot
                .endpoint
                .connect(instant, self.config.clone(), self.address, host)
            {
                Ok((handle, quic)) => {
                    slot.connection = Some(ClientConnection::new(handle, quic, now))
                }
                Err(error) => return self.disconnect(index, error.to_string(), tracker),
            }
        }
        let Some(connection) = &mut slot.connection else {
            return;
        };
        if slot.timer <= instant {
            connection.quic.handle_timeout(instant);
        }
        while let Some(event) = connection.quic.poll_endpoint_events() {
            if let Some(response) = slot.endpoint.handle_event(connection.handle, event) {
                connection.quic.handle_event(response);
            }
        }

        let mut failure = None;
        let mut was_down_since = None;
        while let Some(event) = connection.quic.poll() {
            match event {
                Event::Stream(event) => connection.handle_stream_event(event, tracker, now),
                Event::Connected => {
                    connection.is_up = true;
                    was_down_since = slot.down_since.take();
                    tracker
                        .stats
                        .handshakes
                        .add((now - connection.began) as f64);
                    tracker.stats.reconnects += u64::from(was_down_since.is_some());
                }
                Event::ConnectionLost { reason } => {
                    failure = Some(explain(&reason, &self.plan.tls.alpn));
                    let is_closed = matches!(
                        reason,
                        ConnectionError::ApplicationClosed(_)
                            | ConnectionError::ConnectionClosed(_)
                    );
                    if is_closed && now - connection.began < REJECTED_WITHIN_NS {
                        tracker.stats.rejected_connections += 1;
                        slot.reconnect_delay =
                            LONGEST_RECONNECT_DELAY.min(2 * slot.reconnect_delay);
                    } else {
                        slot.reconnect_delay = RECONNECT_DELAY;
                    }
                }
                _ => {}
            }
        }

        let socket = &self.sockets.all[index];
        let sent = self
            .io
            .flush(socket, &slot.state, &mut connection.quic, instant);
        let timeout = connection.quic.poll_timeout();
        slot.timer = timeout.unwrap_or(instant + SHORTEST_IDLE_TIMEOUT);
        self.timer = self.timer.min(slot.timer);
        if let Some(since) = was_down_since {
            self.count_outage(since, &mut tracker.stats);
        }
        if let Some(why) = failure {
            self.disconnect(index, why, tracker);
        } else if sent.is_err() {
            self.disconnect(index, PORT_CLOSED.into(), tracker);
        }
    }

    /// Passes the datagrams that wait on a slot's socket to its connection.
    fn receive(&mut self, index: usize, tracker: &mut MessageTracker) {
        let slot = &mut self.slots[index];
        let deliver = |event, _| {
            if let DatagramEvent::ConnectionEvent(_, event) = event
                && let Some(connection) = &mut slot.connection
            {
                connection.quic.handle_event(event);
            }
        };
        let socket = &self.sockets.all[index];
        match self
            .io
            .receive(socket, &slot.state, &mut slot.endpoint, deliver)
        {
            Ok(true) => {
                slot.last_received = now_ns();
                self.drive(index, tracker);
            }
            Ok(false) => {}
            Err(_) => self.disconnect(index, PORT_CLOSED.into(), tracker),
        }
    }

    fn drive_expired_timers(&mut self, tracker: &mut MessageTracker) {
        let now = Instant::now();
        if self.timer > now {
            return;
        }
        for index in 0..self.slots.len() {
            if self.slots[index].timer <= now {
                self.drive(index, tracker);
            }
        }
        let timers = self.slots.iter().map(|slot| slot.timer);
        self.timer = timers.min().unwrap_or(now);
    }
}

impl Transport for Client<'_> {
    fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Queues messages on the next connection that takes any. The poll that follows transmits them.
    fn send(&mut self, count: usize, tracker: &mut MessageTracker) -> Result<SendOutcome> {
        let direction = if self.plan.is_echo { Dir::Bi } else { Dir::Uni };
        let messages = &self.plan.messages;
        let mut reason = UnsentReason::Connecting;
        for _ in 0..self.slots.len() {
            self.current_slot = (self.current_slot + 1) % self.slots.len();
            let Some(connection) = self.slots[self.current_slot].established() else {
                continue;
            };
            let mut sent = 0;
            for index in (tracker.next..).take(count) {
                let payload = || {
                    let sequence = tracker.sequence(index);
                    if self.payloads.capacity() < messages.template(sequence).len() {
                        self.payloads.reserve(BATCH_BYTES);
                    }
                    messages.append(sequence, &mut self.payloads);
                    self.payloads.split().freeze()
                };
                if !connection.send(direction, index, payload) {
                    break;
                }
                sent += 1;
            }
            if sent > 0 {
                self.unflushed = Some(self.current_slot);
                return Ok(SendOutcome::Sent(sent));
            }
            reason = UnsentReason::NoStreamCredit;
        }
        Ok(SendOutcome::Blocked(reason))
    }

    fn poll(&mut self, mut wait_ns: u64, tracker: &mut MessageTracker) -> Result<()> {
        if let Some(index) = self.unflushed.take() {
            self.drive(index, tracker);
        }
        if wait_ns > 0 {
            let until_timer = self.timer.saturating_duration_since(Instant::now());
            wait_ns = wait_ns.min(until_timer.as_nanos() as u64);
        }
        let mut ready = std::mem::take(&mut self.ready);
        self.sockets.ready(wait_ns, &mut ready);
        for &index in &ready {
            self.receive(index, tracker);
        }
        self.ready = ready;
        self.drive_expired_timers(tracker);
        Ok(())
    }

    fn finish_step(&mut self, stats: &mut LoadStats) -> Result<()> {
        if let Some(since) = self.slots.iter().filter_map(|slot| slot.down_since).min() {
            self.count_outage(since, stats);
        }
        for connection in self.slots.iter_mut().filter_map(Slot::established) {
            connection.count_packets(stats);
            stats
                .round_trips
                .add(connection.quic.rtt().as_nanos() as f64);
            let least_ns = connection.quic.min_rtt().as_nanos() as u64;
            stats.least_round_trip_ns = stats.least_round_trip_ns.max(least_ns);
        }
        Ok(())
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        for (slot, socket) in self.slots.iter_mut().zip(&self.sockets.all) {
            if let Some(ClientConnection { quic, .. }) = &mut slot.connection {
                quic.close(Instant::now(), 0_u8.into(), Default::default());
                let _ = self.io.flush(socket, &slot.state, quic, Instant::now());
            }
        }
    }
}
