//! Moves datagrams between a socket and the protocol, many at a time.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::UdpSocket;
use std::time::Instant;

use bytes::BytesMut;
use quinn_proto::{Connection, DatagramEvent, EcnCodepoint, Endpoint, Transmit};
use quinn_udp::{RecvMeta, UdpSocketState};

const BATCH: usize = 8;
/// The kernel joins datagrams up to this size.
const JOINED_BYTES: usize = 1 << 16;
/// That many of the largest that MTU discovery tries fit in one send.
const SEGMENTS: usize = 44;

pub struct Wire {
    incoming: Vec<u8>,
    pub outgoing: Vec<u8>,
}

impl Wire {
    pub fn new() -> Self {
        Self {
            incoming: vec![1; BATCH * JOINED_BYTES],
            outgoing: Vec::with_capacity(JOINED_BYTES),
        }
    }

    /// A full socket drops it, as the network might.
    pub fn send(
        &mut self,
        socket: &UdpSocket,
        state: &UdpSocketState,
        transmit: &Transmit,
    ) -> io::Result<()> {
        let Transmit {
            destination,
            ecn,
            size,
            segment_size,
            src_ip,
        } = *transmit;
        let ecn = ecn.and_then(|it| quinn_udp::EcnCodepoint::from_bits(it as u8));
        let result = state.try_send(
            socket.into(),
            &quinn_udp::Transmit {
                destination,
                ecn,
                contents: &self.outgoing[..size],
                segment_size,
                src_ip,
            },
        );
        self.outgoing.clear();
        result.or_else(|error| {
            if error.kind() == ErrorKind::ConnectionRefused {
                Err(error)
            } else {
                Ok(())
            }
        })
    }

    /// Sends all that the connection has.
    pub fn flush(
        &mut self,
        socket: &UdpSocket,
        state: &UdpSocketState,
        connection: &mut Connection,
        now: Instant,
    ) -> io::Result<()> {
        while let Some(transmit) = connection.poll_transmit(
            now,
            state.max_gso_segments().min(SEGMENTS),
            &mut self.outgoing,
        ) {
            self.send(socket, state, &transmit)?;
        }
        Ok(())
    }

    /// Passes on what the waiting datagrams come to, but for the endpoint's own answers, which it sends. Returns whether there were any.
    pub fn receive(
        &mut self,
        socket: &UdpSocket,
        state: &UdpSocketState,
        endpoint: &mut Endpoint,
        mut each: impl FnMut(DatagramEvent, Instant),
    ) -> io::Result<bool> {
        let (mut rooms, mut facts) = (
            self.incoming.chunks_mut(JOINED_BYTES),
            [RecvMeta::default(); BATCH],
        );
        let mut rooms: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(rooms.next().unwrap_or_default()));
        let count = match state.recv(socket.into(), &mut rooms, &mut facts) {
            Err(error) if error.kind() != ErrorKind::ConnectionRefused => return Ok(false),
            result => result?,
        };
        let now = Instant::now();
        for (index, fact) in facts[..count].iter().enumerate() {
            let mut joined = BytesMut::from(&self.incoming[index * JOINED_BYTES..][..fact.len]);
            while !joined.is_empty() {
                let (datagram, ecn) = (
                    joined.split_to(fact.stride.clamp(1, joined.len())),
                    fact.ecn.and_then(|it| EcnCodepoint::from_bits(it as u8)),
                );
                match endpoint.handle(
                    now,
                    fact.addr,
                    fact.dst_ip,
                    ecn,
                    datagram,
                    &mut self.outgoing,
                ) {
                    Some(DatagramEvent::Response(transmit)) => {
                        self.send(socket, state, &transmit)?
                    }
                    event => event.into_iter().for_each(|event| each(event, now)),
                }
            }
        }
        Ok(true)
    }
}
