//! Counts unidirectional streams, and echoes bidirectional ones.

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

use super::tls;
use super::wire::Wire;
use crate::sink::{Counts, Options};
use crate::{Result, cannot, sockets};

const OPEN_STREAMS: u32 = 2048;
/// What one connection may have buffered here.
const WINDOW_BYTES: u32 = 32 << 20;
const IDLE: Duration = Duration::from_secs(10);

struct Peer {
    connection: Connection,
    timer: Option<Instant>,
    /// What has been read of each stream and not yet echoed, and whether the stream has ended.
    echoes: FxHashMap<StreamId, (Vec<Bytes>, bool)>,
}

pub struct Server {
    socket: UdpSocket,
    state: UdpSocketState,
    endpoint: Endpoint,
    wire: Wire,
    peers: FxHashMap<ConnectionHandle, Peer>,
    stirred: Vec<ConnectionHandle>,
    timer: Instant,
    retries: bool,
}

impl Peer {
    /// Returns whether all that it has read has gone back.
    fn echo(&mut self, id: StreamId, chunks: &mut [Bytes], has_ended: bool) -> bool {
        let mut stream = self.connection.send_stream(id);
        let is_blocked = |error| error == WriteError::Blocked;
        let is_done = chunks.is_empty()
            || stream.write_chunks(chunks).map_or_else(
                |error| !is_blocked(error),
                |written| written.chunks == chunks.len(),
            );
        if is_done && has_ended {
            let _ = stream.finish();
        }
        is_done
    }

    /// A stream whose echo is held back is not read, so its sender is held back too.
    fn serve(&mut self, id: StreamId, counts: &mut Counts) {
        if let Some((mut chunks, has_ended)) = (id.dir() == Dir::Bi)
            .then(|| self.echoes.remove(&id))
            .flatten()
            && !self.echo(id, &mut chunks, has_ended)
        {
            return drop(self.echoes.insert(id, (chunks, has_ended)));
        }
        let (mut stream, mut read) = (self.connection.recv_stream(id), Vec::new());
        let Ok(mut chunks) = stream.read(true) else {
            return;
        };
        let has_ended = loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => {
                    counts.bytes += chunk.bytes.len() as u64;
                    read.extend((id.dir() == Dir::Bi).then_some(chunk.bytes));
                }
                Ok(None) => {
                    counts.note(1, id.dir() == Dir::Bi);
                    break true;
                }
                Err(error) => break error != ReadError::Blocked,
            }
        };
        drop(chunks);
        if id.dir() == Dir::Bi && !self.echo(id, &mut read, has_ended) {
            self.echoes.insert(id, (read, has_ended));
        }
    }
}

impl Server {
    pub fn new(socket: UdpSocket, options: &Options) -> Result<Self> {
        let (mut transport, mut config) = (
            TransportConfig::default(),
            ServerConfig::with_crypto(Arc::new(tls::server(options)?)),
        );
        transport
            .max_concurrent_uni_streams(OPEN_STREAMS.into())
            .max_concurrent_bidi_streams(OPEN_STREAMS.into())
            .receive_window(WINDOW_BYTES.into());
        transport
            .send_fairness(false)
            .max_idle_timeout(IDLE.try_into().ok());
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
            wire: Wire::new(),
            peers: FxHashMap::default(),
            stirred: Vec::new(),
            timer: Instant::now(),
            retries: options.retries,
        })
    }

    fn admit(&mut self, incoming: Incoming, now: Instant) {
        let answer = if self.retries && incoming.may_retry() {
            self.endpoint.retry(incoming, &mut self.wire.outgoing).ok()
        } else {
            match self
                .endpoint
                .accept(incoming, now, &mut self.wire.outgoing, None)
            {
                Ok((handle, connection)) => {
                    self.peers.insert(
                        handle,
                        Peer {
                            connection,
                            timer: None,
                            echoes: FxHashMap::default(),
                        },
                    );
                    return self.stirred.push(handle);
                }
                Err(error) => error.response,
            }
        };
        answer
            .iter()
            .for_each(|transmit| _ = self.wire.send(&self.socket, &self.state, transmit));
    }

    fn drive(&mut self, handle: ConnectionHandle, counts: &mut Counts) {
        let (Some(peer), now) = (self.peers.get_mut(&handle), Instant::now()) else {
            return;
        };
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
            self.endpoint
                .handle_event(handle, event)
                .into_iter()
                .for_each(|event| peer.connection.handle_event(event));
        }
        let _ = self
            .wire
            .flush(&self.socket, &self.state, &mut peer.connection, now);
        peer.timer = peer.connection.poll_timeout();
        self.timer = peer.timer.map_or(self.timer, |timer| timer.min(self.timer));
        if peer.connection.is_drained() {
            self.peers.remove(&handle);
        }
    }

    /// Serves what has come, or else waits for up to `wait_ns`.
    pub fn poll(&mut self, wait_ns: u64, counts: &mut Counts) {
        let mut arrivals = Vec::new();
        let sort = |event, now| match event {
            DatagramEvent::NewConnection(incoming) => arrivals.push((incoming, now)),
            DatagramEvent::ConnectionEvent(handle, event) => {
                self.peers
                    .get_mut(&handle)
                    .into_iter()
                    .zip([event])
                    .for_each(|(peer, event)| peer.connection.handle_event(event));
                self.stirred
                    .extend((self.stirred.last() != Some(&handle)).then_some(handle));
            }
            DatagramEvent::Response(_) => {}
        };
        let was_busy = self
            .wire
            .receive(&self.socket, &self.state, &mut self.endpoint, sort)
            .unwrap_or(true);
        arrivals
            .into_iter()
            .for_each(|(incoming, now)| self.admit(incoming, now));
        let now = Instant::now();
        if self.timer <= now {
            self.stirred.extend(
                self.peers
                    .iter()
                    .filter(|it| it.1.timer.is_some_and(|timer| timer <= now))
                    .map(|it| *it.0),
            );
            self.timer = self
                .peers
                .values()
                .filter_map(|peer| peer.timer)
                .filter(|&timer| timer > now)
                .min()
                .unwrap_or(now + IDLE);
        }
        while let Some(handle) = self.stirred.pop() {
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
                .wire
                .flush(&self.socket, &self.state, connection, Instant::now());
        }
    }
}
