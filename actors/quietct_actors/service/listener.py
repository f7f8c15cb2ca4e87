"""pynetdicom's server as the receiver needs it. All that reaches into that library is here.

What sending shares with it is in `network/association.py`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseServer
from typing import Any, NamedTuple

from pydicom.uid import UID
from pynetdicom import AE, build_context, evt, register_uid
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from quietct_actors.network.addresses import Endpoint
from quietct_actors.network.association import PDU_BYTES, SYNTAXES, tune_socket

# This much of an object that is dropped is kept, to tell its series by.
_HEAD_BYTES = 2**16
# pynetdicom never forgets a class that it has been told of.
_MOST_PRIVATE_CLASSES = 1000
_private_classes: set[str] = set()


class Fragment(NamedTuple):
    """As much of an object as had come when its association ended."""

    sop_class: str
    instance_uid: str
    dataset: bytes


class _Server(ThreadedAssociationServer):
    daemon_threads, request_queue_size = True, 128

    def service_actions(self) -> None:
        """pynetdicom would collect the whole process's garbage every few connections.

        That would hold up senders, so housekeeping does it instead.
        """


@contextmanager
def listening(
    entity: AE,
    endpoint: Endpoint,
    handlers: list[tuple[evt.EventType, Callable[..., object]]],
    admit: Callable[[Any, str], Any],
    on_end: Callable[[Association], None],
) -> Iterator[None]:
    """Serve until the block ends. Each connection has a thread, so a silent peer holds up no other.

    `admit(connection, host)` returns the socket to talk on, or None. `on_end` hears of each
    association after its last handler has run.
    """
    opened = threading.local()

    def on_open(event: evt.Event) -> None:
        tune_socket(event.assoc, entity.network_timeout or 0)
        opened.association = event.assoc

    def handle(connection: Any, address: tuple[str, int], server: Any) -> None:
        if not (admitted := admit(connection, address[0])):
            server.shutdown_request(connection)
            return
        RequestHandler(admitted, address, server)
        opened.association.join()
        on_end(opened.association)

    bound: Any = [(evt.EVT_CONN_OPEN, on_open), *handlers]
    server = entity.make_server(
        endpoint, evt_handlers=bound, server_class=_Server, request_handler=handle
    )
    threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
    try:
        yield
    finally:
        # An association that is cut off loses nothing: what was acknowledged is on disk.
        BaseServer.shutdown(server)
        server.server_close()


def accept_storage(association: Association, asked: list[PresentationContext]) -> None:
    """Take every storage class, private ones too: a sender that has one refused often gives up."""
    offered: dict[str, list[UID]] = {}
    for context in asked:
        offered.setdefault(str(context.abstract_syntax), []).extend(context.transfer_syntax)
    for sop_class, syntaxes in offered.items():
        if _is_for_storage(UID(sop_class)):
            # What is only set aside need not be decoded.
            others = [] if is_ct(sop_class) else syntaxes
            taken = dict.fromkeys((*SYNTAXES, *others))
            association.acceptor.supported_contexts += [build_context(sop_class, list(taken))]


def is_ct(sop_class: str) -> bool:
    return "CT Image" in UID(sop_class).name


def reject(association: Association, diagnostic: int) -> None:
    association.acse.send_reject(1, 1, diagnostic)
    association.kill()


def drop_overflow(association: Association, limit_bytes: float) -> bool:
    """Drop an object as it comes if it is past the limit, or all together are at twice that."""
    held, message = _bytes_held(association), association.dimse.message
    if held < min(limit_bytes, PDU_BYTES) or not message:
        return False
    if message.encoded_command_set.tell() > PDU_BYTES:
        association.dul.event_queue.put("Evt19")
        return False
    in_all = sum(map(_bytes_held, association.ae.active_associations))
    if held <= limit_bytes and in_all <= 2 * limit_bytes:
        return False
    assert message.data_set
    message.data_set.truncate(message.data_set.seek(_HEAD_BYTES))
    return True


def fragment_of(association: Association) -> Fragment | None:
    message = association.dimse.message
    if not (message and (command := message.command_set).get("AffectedSOPInstanceUID")):
        return None
    dataset = message.data_set.getvalue()[:_HEAD_BYTES] if message.data_set else b""
    return Fragment(command.get("AffectedSOPClassUID", ""), command.AffectedSOPInstanceUID, dataset)


def _is_for_storage(sop_class: UID) -> bool:
    service = uid_to_service_class(sop_class)
    is_unknown = service is ServiceClass and sop_class.is_valid
    if is_unknown and (sop_class.is_private or "Storage" in sop_class.name):
        if len(_private_classes) >= _MOST_PRIVATE_CLASSES:
            return False
        _private_classes.add(sop_class)
        register_uid(sop_class, f"Private_{sop_class.replace('.', '_')}", StorageServiceClass)
        return True
    return issubclass(service, StorageServiceClass)


def _bytes_held(association: Association) -> int:
    with suppress(AttributeError):
        message: Any = association.dimse.message
        return int(message.data_set.tell() + message.encoded_command_set.tell())
    return 0
