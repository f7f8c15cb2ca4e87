"""A PACS that is reached by DICOM's own protocol: C-FIND, then C-GET or C-MOVE."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from itertools import count
from typing import Any

from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.status import (
    QR_FIND_SERVICE_CLASS_STATUS,
    QR_GET_SERVICE_CLASS_STATUS,
    QR_MOVE_SERVICE_CLASS_STATUS,
)
from pynetdicom.transport import ThreadedAssociationServer

from quietct.errors import InputError
from quietct_actors.network.addresses import Peer
from quietct_actors.network.association import (
    PDU_BYTES,
    SYNTAXES,
    VERIFICATION,
    application_entity,
    associate,
    check_status,
    tune_socket,
)
from quietct_actors.network.faults import PeerError, RefusalError
from quietct_actors.pull.pacs import Answer, Level, Link, Match, Receiver, RemoteSeries
from quietct_actors.pull.storing import StoreResponder

# The study root information model.
FIND, MOVE, GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{end}") for end in "123")
# A CT series can also hold a picture of its protocol or its dose, and must come whole.
_CLASSES = (
    uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage,
    uid.SecondaryCaptureImageStorage,
)  # fmt: skip
_UNCOMPRESSED = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_UNKNOWN_DESTINATION = 0xA801
# Statuses with which one PACS or another says that there are too many matches.
_TOO_MANY = {0xA7, *range(0xB0, 0xD0), 0xFE}
_IMAGES_IN_A_REQUEST = 500


class Dimse:
    """What all connections to one PACS share: the service that works, and C-MOVE's receiver.

    `arrivals` counts the parts of images that came. `stranger` is the last caller that was refused.
    """

    def __init__(self, peer: Peer, link: Link, receiver: Receiver) -> None:
        self.peer, self.link, self._receiver = peer, link, receiver
        self.service: uid.UID | None = MOVE if link.only_move else None
        self.arrivals, self.stranger = 0, ""
        self._server: ThreadedAssociationServer | None = None
        self._lock = threading.Lock()

    def connect(self) -> _Connection:
        return _Connection(self)

    def close(self) -> None:
        if self._server:
            self._server.shutdown()

    def take_images(self, association: Association) -> None:
        StoreResponder(association, self._receiver, self._count_arrival)

    def _count_arrival(self) -> None:
        self.arrivals += 1

    def listen(self, association: Association) -> None:
        """Take images on the address by which this association reached the PACS."""
        with self._lock:
            self._server = self._server or self._start_server(
                association.requestor.address, association.acceptor.address
            )

    def _start_server(self, our_host: str, their_host: str) -> ThreadedAssociationServer | None:
        link = self.link
        if link.tls and not link.tls.certificate:
            raise InputError("to receive by C-MOVE over TLS, give --tls-certificate")
        entity = application_entity(link.ae_title, link.patience_s)
        # pynetdicom does not see the images, and would take a long series for silence.
        entity.maximum_pdu_size, entity.network_timeout = PDU_BYTES, None
        entity.maximum_associations = 2 * link.connections + 10
        entity.add_supported_context(VERIFICATION)

        def on_connection(event: evt.Event) -> None:
            tune_socket(event.assoc, link.patience_s)
            self.take_images(event.assoc)

        def on_request(event: evt.Event) -> None:
            caller = event.assoc.requestor
            address = ip_address(caller.address)
            if caller.address != their_host and not any(address in n for n in link.senders):
                self.stranger = caller.address
                event.assoc.acse.send_reject(1, 1, 3)
                event.assoc.kill()
                return
            assert caller.primitive
            asked = caller.primitive.presentation_context_definition_list
            event.assoc.acceptor.supported_contexts += [
                build_context(sop_class, list(SYNTAXES))
                for sop_class in {str(one.abstract_syntax) for one in asked} - {VERIFICATION}
            ]

        handlers: Any = [
            (evt.EVT_CONN_OPEN, on_connection),
            (evt.EVT_REQUESTED, on_request),
        ]
        try:
            return entity.start_server(
                (our_host, link.port),
                block=False,
                ssl_context=link.tls.context(server=True) if link.tls else None,
                evt_handlers=handlers,
            )
        except OSError as error:
            raise InputError(
                f"C-MOVE needs port {link.port}, which cannot be used ({error.strerror}): "
                f"give the PACS a free one for {link.ae_title}, and that as --port"
            ) from error


class _Connection:
    """An association, which is opened again when it has ended."""

    def __init__(self, dimse: Dimse) -> None:
        self._dimse, self._link = dimse, dimse.link
        self._stack, self._message_ids = ExitStack(), count()
        self._open: Association | None = None
        self._our_host, self._has_answered = "", False

    def find(self, level: Level, keys: Mapping[str, str]) -> Answer:
        *pending, (status, _) = self._send(FIND, _identifier(level, keys))
        matches = [_match(match) for _, match in pending if match is not None]
        if (code := status.get("Status")) is None and not self._has_answered:
            raise PeerError(f"it gave no answer to a query: does it know {self._link.ae_title}?")
        self._has_answered = True
        if code and code >> 8 in _TOO_MANY:
            _, meaning = QR_FIND_SERVICE_CLASS_STATUS.get(code, ("", "unknown"))
            return Answer(matches, f"it answered {code:04X} ({meaning})")
        check_status(status, QR_FIND_SERVICE_CLASS_STATUS)
        return Answer(
            matches, "some matches cannot be read" if len(matches) < len(pending) else None
        )

    def retrieve(self, series: RemoteSeries, images: Sequence[str] | None) -> int:
        if images is None:
            return self._by_either(_identifier("SERIES", series.keys))
        sent = 0
        for start in range(0, len(images), _IMAGES_IN_A_REQUEST):
            some = images[start : start + _IMAGES_IN_A_REQUEST]
            keys = series.keys | {"SOPInstanceUID": "\\".join(some)}
            sent += self._by_either(_identifier("IMAGE", keys))
        return sent

    def close(self) -> None:
        self._stack.close()

    def _by_either(self, identifier: Dataset) -> int:
        """C-GET, unless the PACS lacks it. Some accept its context and then refuse to use it."""
        dimse = self._dimse
        if dimse.service:
            return self._by(dimse.service, identifier)
        try:
            return self._by(GET, identifier)
        except PeerError as error:
            if dimse.service == GET or not self._offers(MOVE):
                raise
            try:
                return self._by(MOVE, identifier)
            except (PeerError, InputError) as second:
                if self._offers(GET) and not dimse.service:
                    raise PeerError(f"C-GET failed: {error}. So did C-MOVE: {second}") from None
                raise

    def _by(self, service: uid.UID, identifier: Dataset) -> int:
        dimse, link, arrivals = self._dimse, self._link, self._dimse.arrivals
        *_, (status, _) = self._send(service, identifier)
        if dimse.arrivals > arrivals:
            dimse.service = dimse.service or service
        entry = f"{link.ae_title} at {self._our_host}:{link.port}"
        if status.get("Status") == _UNKNOWN_DESTINATION:
            raise InputError(f"the PACS does not know where to send: enter {entry} in it")
        sent, failed = (
            status.get(f"NumberOf{kind}Suboperations") or 0 for kind in ("Completed", "Failed")
        )
        if service == MOVE and dimse.arrivals == arrivals:
            if dimse.stranger:
                raise InputError(
                    f"{dimse.stranger} was refused: if it is part of the PACS, give --accept-from"
                )
            if sent:
                raise InputError(f"the PACS sent the images elsewhere: it must have {entry}")
            if not dimse.arrivals and status.get("Status"):
                raise PeerError(f"it sent nothing: it must have {entry}, and reach that port")
        if failed:
            other = ", which --move may get" if service == GET else ""
            raise PeerError(f"it failed to send {failed}{other}")
        meanings = QR_MOVE_SERVICE_CLASS_STATUS if service == MOVE else QR_GET_SERVICE_CLASS_STATUS
        check_status(status, meanings)
        return sent

    def _send(self, service: uid.UID, identifier: Dataset) -> list[tuple[Dataset, Dataset | None]]:
        """The status and the identifier of each response."""
        if not self._offers(service):
            raise RefusalError(f"it does not offer {self._link.ae_title} the {service.name}")
        association, number = self._association(), next(self._message_ids) % 2**16
        responses: list[tuple[Dataset, Dataset | None]] = [(Dataset(), None)]
        # This is what pynetdicom raises if the association has just ended.
        with suppress(RuntimeError):
            if service == MOVE:
                self._dimse.listen(association)
                responses = [
                    *association.send_c_move(identifier, self._link.ae_title, MOVE, number)
                ]
            else:
                send = association.send_c_get if service == GET else association.send_c_find
                responses = [*send(identifier, service, number)]
        if "Status" not in responses[-1][0]:
            # pynetdicom takes a while to notice, and would wait in vain for the next answer.
            association.abort()
            self._open = None
        return responses

    def _offers(self, service: uid.UID) -> bool:
        return any(one.abstract_syntax == service for one in self._association().accepted_contexts)

    def _association(self) -> Association:
        if self._open and self._open.is_established:
            return self._open
        self._stack.close()
        link, classes = self._link, () if self._dimse.service == MOVE else _CLASSES
        contexts = [build_context(service, [*_UNCOMPRESSED]) for service in (FIND, MOVE, GET)]
        # A context for each syntax lets the PACS send every image as it has stored it.
        contexts += [build_context(one, syntax) for one in classes for syntax in SYNTAXES]
        self._open = self._stack.enter_context(
            associate(
                link.ae_title,
                self._dimse.peer,
                contexts,
                link.tls,
                roles=[build_role(one, scp_role=True) for one in classes],
                patience_s=link.patience_s,
            )
        )
        self._dimse.take_images(self._open)
        self._wait_while_images_come(self._open)
        self._our_host = self._open.requestor.address
        return self._open

    def _wait_while_images_come(self, association: Association) -> None:
        """The answer to a retrieve comes after its last image, however long that takes."""
        wait = association.dimse.get_msg

        def get_msg(block: bool = False) -> Any:
            while True:
                arrivals, start = self._dimse.arrivals, time.monotonic()
                context, message = wait(block)
                timed_out = not message and time.monotonic() - start >= self._link.patience_s
                if not timed_out or self._dimse.arrivals == arrivals:
                    return context, message

        association.dimse.get_msg = get_msg  # type: ignore[method-assign]


def _identifier(level: Level, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        identifier.add(
            DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE)
        )
    return identifier


def _match(identifier: Dataset) -> Match:
    """pydicom leaves values as bytes until they are asked for, but for the character set."""
    elements = {}
    for element in identifier.values():
        value = element.value or b""
        if isinstance(value, MultiValue):
            value = "\\".join(value)
        elements[int(element.tag)] = value.encode() if isinstance(value, str) else value
    return Match(elements)
