//! The QUIC server of `taillight sink`: counts unidirectional streams, and echoes bidirectional
//! ones.

use std::net::UdpSocket;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::{
    Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint, Event, Incoming, ReadError,
    ServerConfig, StreamEvent, StreamId, TransportConfig, WriteError,
};
use quinn_udp::UdpSocketState;
use rustc_hash::FxHashMap;

use super::datagrams::DatagramIo;
use super::tls;
use crate::sink::counts::Counts;
use crate::sink::options::Options;
use crate::{Result, cannot, sockets};

/// The streams of each direction that one client may have open.
const OPEN_STREAMS: u32 = 2048;
/// Each connection's flow-control limit.
const WINDOW_BYTES: u32 = 32 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Data that has been read from a stream and is still to be echoed.
struct Echo {
    chunks: Vec<Bytes>,
    /// Whether the client's side of the stream has ended.
    has_ended: bool,
}

/// One client's connection.
struct Peer {
    connection: Connection,
    timer: Option<Instant>,
    /// The echoes that flow control has held back.
    blocked_echoes: FxHashMap<StreamId, Echo>,
}

/// One socket and all the connections on it.
pub struct Server {
    socket: UdpSocket,
    state: UdpSocketState,
    endpoint: Endpoint,
    io: DatagramIo,
    peers: FxHashMap<ConnectionHandle, Peer>,
    /// The connections that have had a datagram or a timeout, and must be driven.
    needs_driving: Vec<ConnectionHandle>,
    /// No connection's timer is earlier.
    timer: Instant,
    /// Whether to validate each client's address with a Retry packet.
    retries: bool,
}

impl Peer {
    /// Writes an echo, or keeps it in `blocked_echoes`. Returns whether nothing is left to write.
    fn echo(&mut self, id: StreamId, mut echo: Echo) -> bool {
        let mut stream = self.connection.send_stream(id);
        let mut is_done = true;
        // `StreamEvent::Writable` follows only a write that failed with `Blocked`, and not a partial write.
        // So this writes until nothing is left or a write fails.
        while !echo.chunks.is_empty() {
            match stream.write_chunks(&mut echo.chunks) {
                Ok(written) => drop(echo.chunks.drain(..written.chunks)),
                Err(error) => {
                    is_done = error != WriteError::Blocked;
                    break;
                }
            }
        }
        if !is_done {
            self.blocked_echoes.insert(id, echo);
        } else if echo.has_ended {
            let _ = stream.finish();
        }
        is_done
    }

    /// Reads what has arrived on a stream, and echoes it if the stream is bidirectional.
    fn serve(&mut self, id: StreamId, counts: &mut Counts) {
        let is_echo = id.dir() == Dir::Bi;
        // A stream whose echo is blocked is not read, so the backpressure reaches the client.
        if is_echo
            && let Some(blocked) = self.blocked_echoes.remove(&id)
            && !self.echo(id, blocked)
        {
            return;
        }
        let mut stream = self.connection.recv_stream(id);
        let Ok(mut reader) = stream.read(true) else {
            return;
        };
        let mut chunks = Vec::new();
        let has_ended = loop {
            match reader.next(usize::MAX) {
                Ok(Some(chunk)) => {
                    counts.bytes += chunk.bytes.len() as u64;
                    if is_echo {
                        chunks.push(chunk.bytes);
                    }
                }
                Ok(None) => {
                    counts.received += 1;
                    counts.echoed += u64::from(is_echo);
                    break true;
                }
                Err(error) => break error != ReadError::Blocked,
            }
        };
        drop(reader);
        if is_echo {
            self.echo(id, Echo { chunks, has_ended });
        }
    }
}

impl Server {
    pub fn new(socket: UdpSocket, options: &Options) -> Result<Self> {
        let mut config = ServerConfig::with_crypto(Arc::new(tls::server(options)?));
        let mut transport = TransportConfig::default();
        transport
            .max_concurrent_uni_streams(OPEN_STREAMS.into())
            .max_concurrent_bidi_streams(OPEN_STREAMS.into())
            .receive_window(WINDOW_BYTES.into())
            .send_fairness(false)
            .max_idle_timeout(IDLE_TIMEOUT.try_into().ok());
        config.transport_config(transport.into());
        let state = UdpSocketState::new((&socket).into()).map_err(cannot("set up the socket"))?;
        let endpoint = Endpoint::new(
            Arc::default(),
            Some(config.into()),
            !state.may_fragment(),
            None,
        );
        Ok(Self {
            socket,
            state,
            endpoint,
            io: DatagramIo::new(),
            peers: FxHashMap::default(),
            needs_driving: Vec::new(),
            timer: Instant::now(),
            retries: options.retries,
        })
    }

    /// Accepts a new connection, or answers it with a Retry or a refusal.
    fn admit(&mut self, incoming: Incoming, now: Instant) {
        let answer = if self.retries && incoming.may_retry() {
            self.endpoint.retry(incoming, &mut self.io.outgoing).ok()
        } else {
            match self
                .endpoint
                .accept(incoming, now, &mut self.io.outgoing, None)
            {
                Ok((handle, connection)) => {
                    self.peers.insert(
                        handle,
                        Peer {
                            connection,
                            timer: None,
                            blocked_echoes: FxHashMap::default(),
                        },
                    );
                    self.needs_driving.push(handle);
                    None
                }
                Err(error) => error.response,
            }
        };
        if let Some(transmit) = answer {
            let _ = self.io.send(&self.socket, &self.state, &transmit);
        }
    }

    /// Handles a connection's timer and events, transmits its packets, and forgets it once it is
    /// drained.
    fn drive(&mut self, handle: ConnectionHandle, counts: &mut Counts) {
        let Some(peer) = self.peers.get_mut(&handle) else {
            return;
        };
        let now = Instant::now();
        if peer.timer.is_some_and(|timer| timer <= now) {
            peer.connection.handle_timeout(now);
        }
        while let Some(event) = peer.connection.poll() {
            match event {
                Event::Connected => counts.connections = counts.connections.map(|count| count + 1),
                Event::Stream(StreamEvent::Opened { dir }) => {
                    while let Some(id) = peer.connection.streams().accept(dir) {
                        peer.serve(id, counts)
                    }
                }
                Event::Stream(StreamEvent::Readable { id } | StreamEvent::Writable { id }) => {
                    peer.serve(id, counts)
                }
                _ => {}
            }
        }
        while let Some(event) = peer.connection.poll_endpoint_events() {
            if let Some(response) = self.endpoint.handle_event(handle, event) {
                peer.connection.handle_event(response);
            }
        }
        let _ = self
            .io
            .flush(&self.socket, &self.state, &mut peer.connection, now);
        peer.timer = peer.connection.poll_timeout();
        self.timer = peer.timer.map_or(self.timer, |timer| timer.min(self.timer));
        if peer.connection.is_drained() {
            self.peers.remove(&handle);
        }
    }

    /// Serves the datagrams that have arrived, or else waits up to `wait_ns` for one.
    pub fn poll(&mut self, wait_ns: u64, counts: &mut Counts) {
        let mut arrivals = Vec::new();
        let dispatch = |event, now| match event {
            DatagramEvent::NewConnection(incoming) => arrivals.push((incoming, now)),
            DatagramEvent::ConnectionEvent(handle, event) => {
                if let Some(peer) = self.peers.get_mut(&handle) {
                    peer.connection.handle_event(event);
                }
                if self.needs_driving.last() != Some(&handle) {
                    self.needs_driving.push(handle);
                }
            }
            DatagramEvent::Response(_) => {}
        };
        let was_busy = self
            .io
            .receive(&self.socket, &self.state, &mut self.endpoint, dispatch)
            .unwrap_or(true);
        for (incoming, received) in arrivals {
            self.admit(incoming, received);
        }
        let now = Instant::now();
        if self.timer <= now {
            for (&handle, peer) in &self.peers {
                if peer.timer.is_some_and(|timer| timer <= now) {
                    self.needs_driving.push(handle);
                }
            }
            self.timer = self
                .peers
                .values()
                .filter_map(|peer| peer.timer)
                .filter(|&timer| timer > now)
                .min()
                .unwrap_or(now + IDLE_TIMEOUT);
        }
        while let Some(handle) = self.needs_driving.pop() {
            self.drive(handle, counts);
        }
        if !was_busy {
            sockets::wait(
                &self.socket,
                wait_ns.min(self.timer.saturating_duration_since(now).as_nanos() as u64),
            );
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for Peer { connection, .. } in self.peers.values_mut() {
            connection.close(Instant::now(), 0_u8.into(), Bytes::new());
            let _ = self
                .io
                .flush(&self.socket, &self.state, connection, Instant::now());
        }
    }
}
