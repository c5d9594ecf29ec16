"""quic_server.py ALPN COMMAND...: runs the command, with PORT filled in, against aioquic with Retry on.

It prints the command's output, and then the streams that arrived and the clients' public keys, in hex.
With the ALPN `limits` it closes each connection at its first stream, and with `delays` it acknowledges after 100 ms.
"""

import asyncio
import subprocess
import sys
from collections import defaultdict

from aioquic import tls
from aioquic.asyncio import QuicConnectionProtocol, serve
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import HandshakeCompleted, StreamDataReceived

alpn, *command = sys.argv[1:]
streams, keys = [], []


class Protocol(QuicConnectionProtocol):
    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)
        self.partial = defaultdict(bytes)

    def quic_event_received(self, event):
        if isinstance(event, HandshakeCompleted) and (certificate := self._quic.tls._peer_certificate):
            keys.append(certificate.public_key().public_bytes_raw().hex())
        if isinstance(event, HandshakeCompleted) and alpn == "delays":
            self._quic._ack_delay = 0.1
        if isinstance(event, StreamDataReceived) and alpn == "limits":
            self.close(error_code=2)
        elif isinstance(event, StreamDataReceived):
            self.partial[event.stream_id] += event.data
            if event.end_stream:
                streams.append(self.partial.pop(event.stream_id).hex())


def ask_for_certificates():
    original = tls.Context.__init__

    def asking(self, *arguments, **named):
        original(self, *arguments, **named)
        self._request_client_certificate = True

    tls.Context.__init__ = asking


async def main():
    key = ["ed25519"] if alpn == "solana-tpu" else ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    request = "openssl req -x509 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem -newkey".split()
    subprocess.run(request + key, check=True, capture_output=True)
    if alpn == "solana-tpu":
        ask_for_certificates()
    configuration = QuicConfiguration(is_client=False, alpn_protocols=[alpn])
    configuration.load_cert_chain("cert.pem", "key.pem")
    server = await serve("127.0.0.1", 0, configuration=configuration, create_protocol=Protocol, retry=True)
    port = str(server._transport.get_extra_info("sockname")[1])
    client = await asyncio.create_subprocess_exec(*(word.replace("PORT", port) for word in command))
    status = await client.wait()
    print("streams", *streams, "\nkeys", *keys)
    sys.exit(status)


asyncio.run(main())
