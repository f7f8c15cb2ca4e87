"""The DICOM receiver: C-ECHO, and C-STORE into the spool."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseServer
from typing import Any
from weakref import WeakSet

from pydicom import Dataset, uid
from pynetdicom import AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from quietct.engine.faults import cause_of, is_of_storage
from quietct.errors import InputError
from quietct.sources.files import Damaged
from quietct_actors.service.disks import Disks
from quietct_actors.service.entity import PDU_BYTES, VERIFICATION, application_entity, tune_socket
from quietct_actors.service.incoming.spool import Spool
from quietct_actors.service.metrics import Refusal, ServiceMetrics
from quietct_actors.service.settings import ServiceSettings

log = logging.getLogger(__name__)
# In the order that they are chosen in, so that no sender is asked to compress with loss.
SYNTAXES = (
    uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless,
    uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL,
    uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit,
)  # fmt: skip
_STORAGE = {context.abstract_syntax for context in AllStoragePresentationContexts}
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_UNKNOWN_CALLER, _UNKNOWN_CALLED = 3, 7


class Receiver:
    def __init__(
        self, settings: ServiceSettings, spool: Spool, disks: Disks, metrics: ServiceMetrics
    ) -> None:
        self._settings, self._spool, self._disks, self._metrics = settings, spool, disks, metrics
        self._tls = settings.tls and settings.tls.context(server=True)
        self._entity = application_entity(settings.aet, settings.idle_seconds)
        self._entity.maximum_associations = settings.max_associations
        self._entity.maximum_pdu_size = PDU_BYTES
        self._entity.add_supported_context(VERIFICATION)
        self._overflowed: WeakSet[Association] = WeakSet()
        self._last_refusal: tuple[str, str] | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        endpoint = self._settings.listen
        assert endpoint
        handlers: Any = [
            (
                evt.EVT_CONN_OPEN,
                lambda event: tune_socket(event.assoc, self._settings.idle_seconds),
            ),
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_PDU_RECV, self._bound_memory),
            (evt.EVT_C_STORE, self._on_store),
        ]
        try:
            server = self._entity.make_server(
                endpoint,
                evt_handlers=handlers,
                server_class=_Server,
                request_handler=self._on_connection,
            )
        except OSError as error:
            raise InputError(
                f"listen is {endpoint}, which cannot be used ({cause_of(error)}): "
                "choose a free port above 1023, and an address of this machine"
            ) from error
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            # An association that is cut off loses nothing: what was acknowledged is on disk.
            BaseServer.shutdown(server)
            server.server_close()

    def _on_connection(self, connection: Any, address: tuple[str, int], server: Any) -> None:
        """This has a thread of its own, so a silent peer holds up no other's handshake."""
        senders, host = self._settings.senders, address[0]
        if senders and not any(sender.is_at(host) for sender in senders):
            self._count_refusal("sender", host, "its address is not in [[senders]]")
            server.shutdown_request(connection)
            return
        if self._tls:
            connection.settimeout(self._settings.idle_seconds)
            try:
                connection = self._tls.wrap_socket(connection, server_side=True)
            except OSError as error:
                self._count_refusal("sender", host, f"TLS failed ({cause_of(error)})")
                return
        RequestHandler(connection, address, server)

    def _on_request(self, event: evt.Event) -> None:
        association, senders = event.assoc, self._settings.senders
        request, host = association.requestor.primitive, association.requestor.address
        assert request
        calling, called = request.calling_ae_title, request.called_ae_title
        if senders and not any(one.aet == calling and one.is_at(host) for one in senders):
            self._reject(association, _UNKNOWN_CALLER, f"{calling} is not in [[senders]] there")
        elif senders and called != self._settings.aet:
            self._reject(association, _UNKNOWN_CALLED, f"it called {called}, which is not our aet")
        else:
            # A whole study may be sent, and a sender that has one object refused often gives up.
            asked = {one.abstract_syntax for one in request.presentation_context_definition_list}
            association.acceptor.supported_contexts += [
                build_context(str(sop_class), list(SYNTAXES)) for sop_class in asked & _STORAGE
            ]

    def _reject(self, association: Association, diagnostic: int, cause: str) -> None:
        self._count_refusal("sender", association.requestor.address, cause)
        association.acse.send_reject(1, 1, diagnostic)
        association.kill()

    def _bound_memory(self, event: evt.Event) -> None:
        """Drop an object as it comes if it is past the limit, or all together are at twice that."""
        limit, association = self._settings.max_object_mb * 1e6, event.assoc
        held, message = _bytes_held(association), association.dimse.message
        if held < min(limit, PDU_BYTES) or not message:
            return
        if message.encoded_command_set.tell() > PDU_BYTES:
            association.dul.event_queue.put("Evt19")
        elif held > limit or sum(map(_bytes_held, self._entity.active_associations)) > 2 * limit:
            self._overflowed.add(association)
            assert message.data_set
            message.data_set.truncate(message.data_set.seek(0))

    def _on_store(self, event: evt.Event) -> Dataset:
        dataset, title = event.encoded_dataset(include_meta=False), event.assoc.requestor.ae_title
        most_mb = self._settings.max_object_mb
        if event.assoc in self._overflowed or len(dataset) > most_mb * 1e6:
            self._overflowed.discard(event.assoc)
            return self._refuse("too_large", title, f"the object is past {most_mb:g} MB")
        if self._disks.low(len(dataset)):
            floor = f"min_free_gb = {self._settings.min_free_gb:g}"
            return self._refuse("disk", title, f"the disk is low ({floor})")
        meta = event.file_meta
        meta.SendingApplicationEntityTitle = title
        try:
            self._spool.store(bytes(128) + b"DICM" + encode_file_meta(meta), dataset)
        except Damaged as error:
            return self._refuse("damaged", title, f"the object {error}")
        except Exception as error:
            if is_of_storage(error):
                return self._refuse("disk", title, f"it cannot be written ({cause_of(error)})")
            log.exception("A fault in the receiver")
            return self._refuse("damaged", title, "the object cannot be read")
        self._last_refusal = None
        self._metrics.count_received("dicom", len(dataset))
        return _answer(_SUCCESS)

    def _refuse(self, reason: Refusal, title: str, cause: str) -> Dataset:
        self._count_refusal(reason, title, cause)
        answer = _answer(_CANNOT_UNDERSTAND if reason == "damaged" else _OUT_OF_RESOURCES)
        answer.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
        return answer

    def _count_refusal(self, reason: Refusal, who: str, cause: str) -> None:
        self._metrics.refused.labels(reason).inc()
        if self._last_refusal != (who, cause):
            log.warning("Refused %s: %s", who, cause)
        self._last_refusal = who, cause


class _Server(ThreadedAssociationServer):
    daemon_threads, request_queue_size = True, 128

    def service_actions(self) -> None:
        """pynetdicom would collect the whole process's garbage every few connections."""


def _answer(status: int) -> Dataset:
    answer = Dataset()
    answer.Status = status
    return answer


def _bytes_held(association: Association) -> int:
    with suppress(AttributeError):
        message: Any = association.dimse.message
        return int(message.data_set.tell() + message.encoded_command_set.tell())
    return 0
