"""quietct as a DICOM application entity: opening an association, and what its answers mean."""

import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import SCP_SCU_RoleSelectionNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from quietct_actors.network.addresses import Peer
from quietct_actors.network.faults import (
    NoContextError,
    PeerError,
    RefusalError,
    UnreachableError,
)
from quietct_actors.network.tls import Tls, why_tls_failed

VERIFICATION = "1.2.840.10008.1.1"
PDU_BYTES = 2**20
CONNECT_S, ANSWER_S = 10, 60
# In the order that they are chosen in, so that no sender is asked to compress with loss.
SYNTAXES = (
    uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless,
    uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL,
    uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit,
)  # fmt: skip
IMPLEMENTATION_UID = "2.25.252682190020552764087637821553366363156"
_DUPLICATE, _OUT_OF_RESOURCES = 0x0111, 0xA7
_REJECTED_FOR_GOOD = 1
_SYNTAXES_NOT_SUPPORTED = 4


def application_entity(ae_title: str, patience_s: float) -> AE:
    # The standard handlers describe every message for a log that we do not keep.
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = "QUIETCT"
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = patience_s
    return entity


def echo(ae_title: str, peer: Peer, tls: Tls | None = None) -> None:
    with associate(ae_title, peer, [build_context(VERIFICATION)], tls) as association:
        check_status(association.send_c_echo())


@contextmanager
def associate(
    ae_title: str,
    peer: Peer,
    contexts: list[PresentationContext],
    tls: Tls | None = None,
    *,
    roles: Sequence[SCP_SCU_RoleSelectionNegotiation] = (),
    patience_s: float = ANSWER_S,
) -> Iterator[Association]:
    """An association in which `peer` accepted at least one of `contexts`, or a `PeerError`."""
    entity, (host, port) = application_entity(ae_title, patience_s), peer.endpoint
    entity.connection_timeout = CONNECT_S
    connected: list[bool] = []
    tls_errors: list[OSError] = []

    def on_connection(event: evt.Event) -> None:
        connected.append(True)
        tune_socket(event.assoc, patience_s)
        keep_answers(event.assoc)

    try:
        association = entity.associate(
            host,
            port,
            contexts,
            peer.ae_title,
            max_pdu=PDU_BYTES,
            ext_neg=[*roles],
            tls_args=(_noting_errors(tls, tls_errors), host) if tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connection)],
        )
    except socket.gaierror as error:
        raise UnreachableError(f"the name {host} is unknown ({error.strerror})") from error
    if not association.is_established:
        if tls_errors:
            raise UnreachableError(why_tls_failed(tls_errors[0]))
        if not connected:
            raise UnreachableError(f"no connection to {peer.endpoint}")
        raise _why_not_associated(association, contexts)
    try:
        yield association
    except KeyboardInterrupt:
        association.abort()
        raise
    finally:
        association.release()


def check_status(
    answer: Dataset, meanings: Mapping[int, tuple[str, str]] = STORAGE_SERVICE_CLASS_STATUS
) -> None:
    """Raise a `PeerError` unless the answer is a success or a warning."""
    if "Status" not in answer:
        raise PeerError("it broke off, or did not answer")
    status = answer.Status
    if status != _DUPLICATE and code_to_category(status) not in ("Success", "Warning"):
        kind = PeerError if status >> 8 == _OUT_OF_RESOURCES else RefusalError
        # Its own comment may name the patient.
        _, meaning = meanings.get(status, ("", "unknown"))
        raise kind(f"it answered {status:04X} ({meaning})")


def keep_answers(association: Association) -> None:
    """On a busy machine, pynetdicom's thread can take an answer for a request, and drop it."""
    wait = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: wait(True) if block else (None, None)  # type: ignore[method-assign]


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


def _noting_errors(tls: Tls, errors: list[OSError]) -> ssl.SSLContext:
    """A context whose sockets add their faults to `errors`, since pynetdicom only logs them."""

    @contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            errors.append(error)
            raise

    class Socket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            with noted():
                super().do_handshake(block)

        # In TLS 1.3, a refusal of our certificate comes only after our side of the handshake.
        def read(self, *args: Any, **keywords: Any) -> bytes:
            with noted():
                return super().read(*args, **keywords)

        def send(self, *args: Any, **keywords: Any) -> int:
            with noted():
                return super().send(*args, **keywords)

    context = tls.context(server=False)
    context.sslsocket_class = Socket
    return context


def _why_not_associated(association: Association, proposed: list[PresentationContext]) -> PeerError:
    answer = association.acceptor.primitive
    if association.is_rejected and answer:
        kind = RefusalError if answer.result == _REJECTED_FOR_GOOD else UnreachableError
        return kind(f"it rejected the association ({answer.reason_str})")
    if not (rejected := association.rejected_contexts):
        return UnreachableError(
            "it broke off, or did not answer: does it want TLS, or a certificate of ours?"
        )
    for context in rejected:
        if context.result == _SYNTAXES_NOT_SUPPORTED:
            alike = (one for one in proposed if one.abstract_syntax == context.abstract_syntax)
            names = dict.fromkeys(syntax.name for one in alike for syntax in one.transfer_syntax)
            return NoContextError(
                f"it takes {_name(context)} in none of these transfer syntaxes: {', '.join(names)}",
                rejected,
            )
    return NoContextError(f"it does not take {_name(rejected[0])}", rejected)


def _name(context: PresentationContext) -> str:
    return uid.UID(str(context.abstract_syntax)).name
