"""Echoes datagrams on port 9000, but answers the first as a router with an MTU of 1,000 would."""

import socket
import struct

server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("10.9.0.2", 9000))
server.settimeout(60)
sniffer = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
print("ready", flush=True)

_, client = server.recvfrom(65536)
body = struct.pack("!HH", 0, 1000) + sniffer.recv(65536)[:28]
total = 0x0304 + sum(struct.unpack(f"!{len(body) // 2}H", body))
while total >> 16:
    total = (total & 0xFFFF) + (total >> 16)
icmp = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP)
icmp.sendto(struct.pack("!BBH", 3, 4, ~total & 0xFFFF) + body, (client[0], 0))
while True:
    server.sendto(*server.recvfrom(65536))
