"""quietct as a DICOM application entity: what the receiver and the sender have in common."""

import socket
from functools import partial

from pynetdicom import AE, _config
from pynetdicom.association import Association

from quietct.outputs.derivation import uid_of

VERIFICATION = "1.2.840.10008.1.1"
PDU_BYTES = 2**20


def application_entity(title: str, patience_s: float) -> AE:
    # The standard handlers describe every message for a log that we do not keep.
    _config.LOG_HANDLER_LEVEL = "none"
    entity = AE(title)
    entity.implementation_class_uid = uid_of("implementation")
    entity.implementation_version_name = "QUIETCT"
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = patience_s
    return entity


def tune_socket(association: Association, patience_s: float) -> None:
    """pynetdicom would read 4 KB at a time, of any length that a peer claims, and wait forever."""
    transport = association.dul.socket
    assert transport
    assert transport.socket
    transport.socket.settimeout(patience_s)
    transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    transport.recv = partial(_receive, transport.socket)  # type: ignore[method-assign]


def _receive(connection: socket.socket, nr_bytes: int) -> bytearray:
    if nr_bytes > 2 * PDU_BYTES:
        raise ConnectionAbortedError("a PDU is far longer than was agreed")
    received = bytearray()
    while len(received) < nr_bytes:
        # A peer that leaves Nagle's algorithm on waits 40 ms for each delayed acknowledgement.
        if hasattr(socket, "TCP_QUICKACK"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
        if not (more := connection.recv(nr_bytes - len(received))):
            break
        received += more
    return received
