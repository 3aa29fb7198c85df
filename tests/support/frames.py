"""gRPC by hand, for what no client library will do: stall, split its bytes, or not read."""

import socket
import struct
from collections import defaultdict

DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 8, 9
END_STREAM, END_HEADERS = 1, 4
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
INITIAL_WINDOW_SIZE = 4


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def header_block(method, **extra):
    fields = {":method": "POST", ":scheme": "http", ":authority": "worker", "te": "trailers"}
    fields = {":path": f"/polylora.v1.Worker/{method}"} | fields
    fields |= {"content-type": "application/grpc"} | extra
    return b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()])
        for name, value in fields.items()
    )


def prefix(size):
    return b"\0" + size.to_bytes(4)


def greeting(window=2**16 - 1):
    settings = frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window))
    return PREFACE + settings + frame(WINDOW_UPDATE, 0, 0, (2**30).to_bytes(4))


def opening(stream, method):
    return frame(HEADERS, END_HEADERS, stream, header_block(method))


def whole_call(stream, method, request):
    message = request.SerializeToString()
    body = frame(DATA, END_STREAM, stream, prefix(len(message)) + message)
    return opening(stream, method) + body


def open_socket(address):
    host, _, port = address.rpartition(":")
    connection = socket.create_connection((host, int(port)), timeout=60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_to_end(connection, stream):
    """The stream's messages, and its last headers, in which a status message is plain to see."""
    payloads = defaultdict(bytes)

    with connection.makefile("rb") as incoming:
        while True:
            header = incoming.read(9)
            kind, flags, owner = struct.unpack(">BBI", header[3:])
            payload = incoming.read(int.from_bytes(header[:3]))
            if owner == stream:
                payloads[kind] += payload
                if kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
                    break

    messages, data = [], payloads[DATA]
    while data:
        end = 5 + int.from_bytes(data[1:5])
        messages.append(data[5:end])
        data = data[end:]
    return messages, payloads[HEADERS]
