"""One association with a destination, and what each of its answers means."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from quietct.errors import QuietctError
from quietct_actors.service.entity import VERIFICATION, application_entity, tune_socket
from quietct_actors.service.peers import Destination

_CONNECT_S, _ANSWER_S = 10, 60
_DUPLICATE, _OUT_OF_RESOURCES = 0x0111, 0xA7
_REJECTED_FOR_GOOD = 1


class DeliveryError(QuietctError):
    """The destination is busy, or broke off. A later attempt may pass."""


class UnreachableError(DeliveryError):
    """The destination takes no association now, whatever it is for."""


class RefusalError(DeliveryError):
    """The destination said no, and will probably say so again."""


def echo(title: str, destination: Destination) -> None:
    with _associated(title, destination, [build_context(VERIFICATION)]) as association:
        _check(association.send_c_echo())


@contextmanager
def storing(title: str, destination: Destination) -> Iterator[Association]:
    syntaxes = ExplicitVRLittleEndian, ImplicitVRLittleEndian
    contexts = [build_context(CTImageStorage, syntax) for syntax in syntaxes]
    with _associated(title, destination, contexts) as association:
        yield association


def store(association: Association, image: Dataset) -> None:
    """Returns only once the destination has taken the image."""
    if all(context.transfer_syntax[0].is_implicit_VR for context in association.accepted_contexts):
        _drop_types(image)
        image.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    try:
        answer = association.send_c_store(image)
    except RuntimeError:
        answer = Dataset()
    _check(answer)


@contextmanager
def _associated(
    title: str, destination: Destination, contexts: list[PresentationContext]
) -> Iterator[Association]:
    entity, (peer, (host, port)) = application_entity(title, _ANSWER_S), destination.address
    entity.connection_timeout = _CONNECT_S
    connected: list[bool] = []

    def on_connection(event: evt.Event) -> None:
        connected.append(True)
        tune_socket(event.assoc, _ANSWER_S)
        keep_answers(event.assoc)

    try:
        association = entity.associate(
            host,
            port,
            contexts,
            peer,
            tls_args=(destination.tls.context(server=False), host) if destination.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connection)],
        )
    except socket.gaierror as error:
        raise UnreachableError(f"the name {host} is unknown ({error.strerror})") from error
    if not association.is_established:
        if connected:
            raise _why_not_associated(association)
        tls = ", or TLS failed: check the certificates and the host's name in its own"
        raise UnreachableError(f"no connection to {host}:{port}{tls if destination.tls else ''}")
    try:
        yield association
    finally:
        association.release()


def keep_answers(association: Association) -> None:
    """On a busy machine, pynetdicom's thread can take an answer for a request, and drop it."""
    wait = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: wait(True) if block else (None, None)  # type: ignore[method-assign]


def _why_not_associated(association: Association) -> DeliveryError:
    answer = association.acceptor.primitive
    if association.is_rejected and answer:
        kind = RefusalError if answer.result == _REJECTED_FOR_GOOD else UnreachableError
        return kind(f"it rejected the association ({answer.reason_str})")
    if association.rejected_contexts:
        return RefusalError(f"it does not take {association.rejected_contexts[0].abstract_syntax}")
    return UnreachableError("it broke off, or did not answer: do both sides agree on TLS?")


def _check(answer: Dataset) -> None:
    if "Status" not in answer:
        raise DeliveryError("it broke off, or did not answer")
    status = answer.Status
    if status != _DUPLICATE and code_to_category(status) not in ("Success", "Warning"):
        kind = DeliveryError if status >> 8 == _OUT_OF_RESOURCES else RefusalError
        # Its own comment may name the patient.
        _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown"))
        raise kind(f"it answered {status:04X} ({meaning})")


def _drop_types(dataset: Dataset) -> None:
    """Pass for implicit VR, so that pydicom writes each value's bytes and recodes no text."""
    for tag, element in list(dataset.items()):
        for item in dataset[tag].value if element.VR == "SQ" else ():
            _drop_types(item)
    dataset.set_original_encoding(True, True, dataset.original_character_set)
