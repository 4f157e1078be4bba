"""Tells when a broker that has started is ready for work."""

import socket
import struct


def takes_transactions(address: str) -> bool:
    """Whether a one-node cluster has loaded its transaction and group coordinators, which asking sets off.

    It speaks the protocol itself because a client library would log every refusal as an error.
    """
    host, _, port = address.rpartition(":")
    name = struct.pack(">h", 14) + b"rollbook-ready"
    # API key, version, body, and where the error code is in the reply.
    requests = [
        (10, 1, name + b"\x01", slice(8, 10)),  # FindCoordinator, for a transaction
        (10, 1, name + b"\x00", slice(8, 10)),  # FindCoordinator, for a group
        (22, 1, name + struct.pack(">i", 1000), slice(8, 10)),  # InitProducerId
        (9, 3, name + struct.pack(">i", -1), slice(-2, None)),  # OffsetFetch, for all topics
    ]
    try:
        with socket.create_connection((host, int(port)), timeout=5) as connection, connection.makefile("rb") as replies:
            for key, version, body, error_code in requests:
                request = struct.pack(">hhi", key, version, 0) + name + body
                connection.sendall(struct.pack(">i", len(request)) + request)
                (size,) = struct.unpack(">I", replies.read(4))
                if size > 1024 or replies.read(size)[error_code] != b"\0\0":
                    return False
    except (OSError, struct.error):
        return False
    return True
