//! Moves batches of datagrams between a UDP socket and `quinn-proto`, for the client and the
//! server.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::UdpSocket;
use std::time::Instant;

use bytes::BytesMut;
use quinn_proto::{Connection, DatagramEvent, EcnCodepoint, Endpoint, Transmit};
use quinn_udp::{RecvMeta, UdpSocketState};

/// Buffers in one receive call.
const BATCH: usize = 8;
/// The kernel coalesces received datagrams (GRO) up to this size.
const COALESCED_BYTES: usize = 1 << 16;
/// The most datagrams in one segmented send (GSO). This many fit even at the largest size that MTU
/// discovery tries.
const SEGMENTS: usize = 44;

/// The receive and send buffers of one thread.
pub struct DatagramIo {
    incoming: Vec<u8>,
    /// Where `quinn-proto` writes the contents of a [`Transmit`].
    pub outgoing: Vec<u8>,
}

impl DatagramIo {
    pub fn new() -> Self {
        Self {
            incoming: vec![1; BATCH * COALESCED_BYTES],
            outgoing: Vec::with_capacity(COALESCED_BYTES),
        }
    }

    /// Sends the contents of `outgoing`. Only a closed port is an error. A full socket drops the
    /// datagrams, and QUIC retransmits them.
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
        let ecn = ecn.and_then(|ecn| quinn_udp::EcnCodepoint::from_bits(ecn as u8));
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
        match result {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends everything that the connection has ready.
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

    /// Feeds the waiting datagrams to `endpoint`, and calls `each` with the resulting events. The
    /// endpoint's stateless responses are sent here. Returns whether any datagram was received.
    pub fn receive(
        &mut self,
        socket: &UdpSocket,
        state: &UdpSocketState,
        endpoint: &mut Endpoint,
        mut each: impl FnMut(DatagramEvent, Instant),
    ) -> io::Result<bool> {
        let mut metas = [RecvMeta::default(); BATCH];
        let mut buffers = self.incoming.chunks_mut(COALESCED_BYTES);
        let mut buffers: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(buffers.next().unwrap_or_default()));
        let count = match state.recv(socket.into(), &mut buffers, &mut metas) {
            Err(error) if error.kind() != ErrorKind::ConnectionRefused => return Ok(false),
            result => result?,
        };
        let now = Instant::now();
        for (index, meta) in metas[..count].iter().enumerate() {
            let mut coalesced =
                BytesMut::from(&self.incoming[index * COALESCED_BYTES..][..meta.len]);
            while !coalesced.is_empty() {
                let datagram = coalesced.split_to(meta.stride.clamp(1, coalesced.len()));
                let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
                match endpoint.handle(
                    now,
                    meta.addr,
                    meta.dst_ip,
                    ecn,
                    datagram,
                    &mut self.outgoing,
                ) {
                    Some(DatagramEvent::Response(transmit)) => {
                        self.send(socket, state, &transmit)?
                    }
                    Some(event) => each(event, now),
                    None => {}
                }
            }
        }
        Ok(true)
    }
}
