"""The DICOM receiver: it stores images in the spool, and reports how each association went."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.pdu_primitives import A_RELEASE

from quietct.engine.faults import cause_of, is_of_storage
from quietct.errors import InputError
from quietct.sources.files import Damaged
from quietct.sources.findings import SetAside
from quietct_actors.network.association import PDU_BYTES, VERIFICATION, application_entity
from quietct_actors.network.tls import why_tls_failed
from quietct_actors.service import listener
from quietct_actors.service.audit import Audit, Deed
from quietct_actors.service.disks import Disks
from quietct_actors.service.metrics import Refusal, ServiceMetrics
from quietct_actors.service.settings import ServiceSettings
from quietct_actors.service.settling import image_hash
from quietct_actors.service.spool import Spool, read_received
from quietct_actors.service.state import events
from quietct_actors.service.state.machine import Machine

log = logging.getLogger(__name__)
_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_UNKNOWN_CALLER, _UNKNOWN_CALLED = 3, 7
_MOST_SENDERS_KEPT = 1000


class _RefusedError(Exception):
    """Its arguments are a `Refusal` and the cause in words."""


@dataclass
class _Visit:
    """An association. `current` is the series that it is sending, of those that it has `stored`.

    It is `interleaved` once it has come back to a series, since it may then come back to any.
    """

    sender: str
    called: str
    host: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    stored: Counter[str] = field(default_factory=Counter)
    current: str | None = None
    interleaved: bool = False
    overflowed: bool = False
    refused: int = 0
    missed: list[tuple[str, events.Missed]] = field(default_factory=list)


class Receiver:
    def __init__(
        self,
        settings: ServiceSettings,
        machine: Machine,
        spool: Spool,
        disks: Disks,
        metrics: ServiceMetrics,
        audit: Audit,
    ) -> None:
        self._settings, self._machine, self._spool = settings, machine, spool
        self._disks, self._metrics, self._audit = disks, metrics, audit
        self._tls = settings.tls and settings.tls.context(server=True)
        self._visits: dict[Association, _Visit] = {}
        # Some senders open an association for each image.
        self._last_series: dict[tuple[str, str], str] = {}
        self._last_refusal: tuple[str, str] | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        settings = self._settings
        assert settings.listen
        entity = application_entity(settings.aet, settings.idle_seconds)
        entity.maximum_associations, entity.maximum_pdu_size = settings.max_associations, PDU_BYTES
        entity.add_supported_context(VERIFICATION)
        handlers: Any = [
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_ACCEPTED, lambda event: self._note("association", self._visits[event.assoc])),
            (evt.EVT_REJECTED, self._on_too_many),
            (evt.EVT_PDU_RECV, self._on_pdu),
            (evt.EVT_C_STORE, self._on_store),
            (evt.EVT_ACSE_RECV, self._on_release),
        ]
        server = listener.listening(entity, settings.listen, handlers, self._admit, self._on_end)
        with ExitStack() as stack:
            try:
                stack.enter_context(server)
            except OSError as error:
                raise InputError(
                    f"listen is {settings.listen}, which cannot be used ({cause_of(error)}): "
                    "choose a free port above 1023, and an address of this machine"
                ) from error
            stack.callback(self._visits.clear)
            yield

    def _admit(self, connection: Any, host: str) -> Any:
        senders = self._settings.senders
        if senders and not any(sender.is_at(host) for sender in senders):
            return self._turn_away(_Visit("", "", host), "its address is not in [[senders]]")
        if not self._tls:
            return connection
        connection.settimeout(self._settings.idle_seconds)
        try:
            return self._tls.wrap_socket(connection, server_side=True)
        except OSError as error:
            return self._turn_away(_Visit("", "", host), why_tls_failed(error))

    def _on_request(self, event: evt.Event) -> None:
        association, senders = event.assoc, self._settings.senders
        request, host = association.requestor.primitive, association.requestor.address
        assert request
        visit = _Visit(request.calling_ae_title, request.called_ae_title, host)
        if senders and not any(one.aet == visit.sender and one.is_at(host) for one in senders):
            self._turn_away(visit, f"{visit.sender} is not in [[senders]] there")
            listener.reject(association, _UNKNOWN_CALLER)
        elif senders and visit.called not in (self._settings.aet, *self._settings.called_titles):
            self._turn_away(visit, f"it called {visit.called}, which is not our aet")
            listener.reject(association, _UNKNOWN_CALLED)
        else:
            self._visits[association] = visit
            listener.accept_storage(association, request.presentation_context_definition_list)

    def _on_too_many(self, event: evt.Event) -> None:
        if visit := self._visits.pop(event.assoc, None):
            self._turn_away(visit, f"max_associations = {self._settings.max_associations} are open")

    def _on_pdu(self, event: evt.Event) -> None:
        if listener.drop_overflow(event.assoc, self._settings.max_object_mb * 1e6):
            self._visits[event.assoc].overflowed = True

    def _on_store(self, event: evt.Event) -> Dataset:
        visit, answer, meta = self._visits[event.assoc], Dataset(), event.file_meta
        meta.SendingApplicationEntityTitle = visit.sender
        head = bytes(128) + b"DICM" + encode_file_meta(meta)
        dataset = event.encoded_dataset(include_meta=False)
        sent = listener.Fragment(meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID, b"")
        try:
            self._store(visit, sent, head, dataset)
        except _RefusedError as refusal:
            reason, cause = refusal.args
            visit.refused += 1
            self._note("refusal", visit, reason=cause, instance_uid=sent.instance_uid)
            self._count_refusal(reason, visit.sender, cause)
            self._miss(visit, sent._replace(dataset=head + dataset))
            answer.Status = _CANNOT_UNDERSTAND if reason == "damaged" else _OUT_OF_RESOURCES
            answer.ErrorComment = cause.encode("ascii", "replace").decode().replace("\\", "/")[:64]
        else:
            self._last_refusal, answer.Status = None, _SUCCESS
            self._metrics.count_received("dicom", len(dataset))
        return answer

    def _store(self, visit: _Visit, sent: listener.Fragment, head: bytes, dataset: bytes) -> None:
        most_mb = self._settings.max_object_mb
        if visit.overflowed or len(dataset) > most_mb * 1e6:
            visit.overflowed = False
            raise _RefusedError("too_large", f"the object is past {most_mb:g} MB")
        if self._disks.low(len(dataset)):
            floor = f"min_free_gb = {self._settings.min_free_gb:g}"
            raise _RefusedError("disk", f"the disk is low ({floor})")
        try:
            try:
                self._store_image(visit, head, dataset)
            except (SetAside, Damaged) as reason:
                if isinstance(reason, Damaged) and listener.is_ct(sent.sop_class):
                    raise _RefusedError("damaged", f"the object {reason}") from None
                self._spool.set_aside(head, dataset)
                self._metrics.set_aside.inc()
                facts = {"sop_class": sent.sop_class, "instance_uid": sent.instance_uid}
                self._note("set_aside", visit, reason=str(reason), **facts)
        except _RefusedError:
            raise
        except Exception as error:
            if is_of_storage(error):
                raise _RefusedError("disk", f"it cannot be written ({cause_of(error)})") from None
            log.exception("A fault in the receiver")
            raise _RefusedError("damaged", "the object cannot be read") from None

    def _store_image(self, visit: _Visit, head: bytes, dataset: bytes) -> None:
        if (header := read_received(head + dataset)).damage:
            raise Damaged(header.damage)
        self._turn_to(visit, header.key)
        # A title that no rule names changes nothing, so a repeat to it is only a repeat.
        called = visit.called if visit.called in self._settings.called_titles else ""
        arrival = events.Arrived(
            "dicom", self._spool.root, association=visit.id, sender=visit.sender, called=called
        )
        self._spool.store(header, head, dataset, arrival)
        visit.stored[header.key] += 1

    def _turn_to(self, visit: _Visit, key: str) -> None:
        if key != visit.current:
            if key in visit.stored and not visit.interleaved:
                for earlier in visit.stored:
                    self._machine.report(earlier, events.MovedOn(visit.id, for_good=False))
                visit.interleaved = True
            elif visit.current in visit.stored and not visit.interleaved:
                self._machine.report(str(visit.current), events.MovedOn(visit.id))
            visit.current = key
            if len(self._last_series) >= _MOST_SENDERS_KEPT:
                self._last_series.clear()
            self._last_series[visit.sender, visit.host] = key

    def _miss(self, visit: _Visit, lost: listener.Fragment) -> None:
        """Note that an object's series lacks it. On a full disk, that waits for the end."""
        key, image = self._last_series.get((visit.sender, visit.host)), ""
        with suppress(Exception):
            try:
                key, image = read_received(lost.dataset).key, image_hash(lost.instance_uid)
            except SetAside:
                return
        if key and (image or listener.is_ct(lost.sop_class)):
            visit.missed.append((key, events.Missed(self._spool.root, image)))
        with suppress(Exception):
            if key and image:
                self._turn_to(visit, key)
            self._report_missed(visit)

    def _report_missed(self, visit: _Visit) -> None:
        while visit.missed:
            self._machine.report(*visit.missed[-1])
            visit.missed.pop()

    def _on_release(self, event: Any) -> None:
        """Its end is on record before the sender hears that it may go."""
        if isinstance(event.primitive, A_RELEASE) and (visit := self._visits.get(event.assoc)):
            self._disconnect(visit, finished=True)
            if self._visits.pop(event.assoc, None):
                self._note("release", visit, **self._totals(visit))
            if visit.stored and "out" in self._disks.places:
                self._machine.flush()

    def _on_end(self, association: Association) -> None:
        if not (visit := self._visits.pop(association, None)):
            return None
        if lost := listener.fragment_of(association):
            self._miss(visit, lost)
        self._note("abort", visit, inside_an_object=bool(lost), **self._totals(visit))
        self._metrics.aborts.inc()
        finished = association.is_released or not (lost or self._settings.hold_unreleased)
        if visit.stored and not finished:
            log.warning("%s broke off after %d images", visit.sender, visit.stored.total())
        while True:
            try:
                return self._disconnect(visit, finished)
            except Exception as error:
                if not is_of_storage(error):
                    raise
                time.sleep(1)

    def _disconnect(self, visit: _Visit, finished: bool) -> None:
        self._report_missed(visit)
        with self._machine.transaction():
            for key in visit.stored:
                is_done = finished or (key != visit.current and not visit.interleaved)
                event = events.Disconnected(visit.id, is_done, self._spool.count(key))
                self._machine.report(key, event)

    def _totals(self, visit: _Visit) -> dict[str, object]:
        labels = ((self._machine.get(key).labels, count) for key, count in visit.stored.items())
        series = [
            {"study_uid": one.study_uid, "series_uid": one.series_uid, "images": count}
            for one, count in labels
            if one
        ]
        return {"images": visit.stored.total(), "refused": visit.refused, "series": series}

    def _turn_away(self, visit: _Visit, cause: str) -> None:
        self._note("rejection", visit, reason=cause)
        self._count_refusal("sender", visit.host, cause)

    def _note(self, deed: Deed, visit: _Visit, **facts: object) -> None:
        who = {"sender": visit.sender, "called": visit.called, "address": visit.host}
        self._audit.add(deed, association=visit.id, **who, **facts)

    def _count_refusal(self, reason: Refusal, who: str, cause: str) -> None:
        self._metrics.refused.labels(reason).inc()
        if self._last_refusal != (who, cause):
            log.warning("Refused %s: %s", who, cause)
        self._last_refusal = who, cause
