"""Storing images at a destination, by C-STORE or STOW-RS, in an encoding that it takes."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import imagecodecs
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from quietct_actors.network import association as dimse
from quietct_actors.network.addresses import Url
from quietct_actors.network.dicomweb import DicomWeb
from quietct_actors.network.faults import PeerError, RefusalError
from quietct_actors.service.settings import Compression, Destination

_COMPRESSIONS: dict[Compression, uid.UID] = {
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg-2000": uid.JPEG2000Lossless,
    "rle": uid.RLELossless,
}
_PLAIN = uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian
# Returns once the destination has taken an image, with the warnings that it gave.
Store = Callable[[Dataset], tuple[str, ...]]


class BusyError(PeerError):
    """The destination answered that it cannot take the image now."""


def echo(ae_title: str, destination: Destination) -> None:
    if isinstance(destination.address, Url):
        with closing(DicomWeb(destination.address, destination.tls, destination.token_env)) as web:
            web.echo()
    else:
        dimse.echo(ae_title, destination.address, destination.tls)


@contextmanager
def storing(ae_title: str, destination: Destination) -> Iterator[Store]:
    """Both this and the function that it yields raise a `PeerError`."""
    asked = (
        [_COMPRESSIONS[destination.compression]] if destination.compression in _COMPRESSIONS else []
    )
    if isinstance(destination.address, Url):
        with closing(DicomWeb(destination.address, destination.tls, destination.token_env)) as web:
            yield partial(_stow, web, [*asked, *_PLAIN][0])
        return
    usable = [*_PLAIN, *(() if destination.compression == "none" else _COMPRESSIONS.values())]
    # Of several syntaxes in one context, a destination picks the one that it likes best. Some
    # look only at the first, so each has a context of its own too.
    offers = [*([one] for one in asked), usable, *([one] for one in usable)]
    contexts = [build_context(uid.CTImageStorage, list(syntaxes)) for syntaxes in offers]
    with dimse.associate(ae_title, destination.address, contexts, destination.tls) as association:
        yield partial(_c_store, association, association.accepted_contexts[0].transfer_syntax[0])


def _c_store(association: Association, syntax: uid.UID, image: Dataset) -> tuple[str, ...]:
    try:
        answer = association.send_c_store(_encoded(image, syntax))
    except RuntimeError:
        answer = Dataset()
    try:
        dimse.check_status(answer)
    except PeerError as error:
        if "Status" not in answer or isinstance(error, RefusalError):
            raise
        raise BusyError(str(error)) from None
    return _warnings([answer.Status])


def _stow(web: DicomWeb, syntax: uid.UID, image: Dataset) -> tuple[str, ...]:
    return _warnings(list(web.store([_encoded(image, syntax)])))


def _warnings(statuses: list[int]) -> tuple[str, ...]:
    # The destination's own comment may name the patient.
    return tuple(
        f"{status:04X} ({STORAGE_SERVICE_CLASS_STATUS.get(status, ('', 'unknown'))[1]})"
        for status in statuses
        if code_to_category(status) == "Warning"
    )


def _encoded(image: Dataset, syntax: uid.UID) -> Dataset:
    if syntax.is_compressed:
        try:
            _compress(image, syntax)
        except RuntimeError, ValueError:
            raise RefusalError(f"it wants {syntax.name}, which cannot hold this image") from None
    elif syntax.is_implicit_VR:
        _drop_types(image)
        image.file_meta.TransferSyntaxUID = syntax
    return image


def _compress(image: Dataset, syntax: uid.UID) -> None:
    """Without loss. pydicom's own encoder of JPEG-LS needs a compiler to install."""
    if syntax == uid.RLELossless:
        image.compress(syntax, generate_instance_uid=False)
        return
    if syntax == uid.JPEGLSLossless:
        # JPEG-LS knows no sign. A derived image uses all 16 bits, so the same bits come back.
        frame = imagecodecs.jpegls_encode(image.pixel_array.view("u2"), spiff=False)
    else:
        frame = imagecodecs.jpeg2k_encode(image.pixel_array, codecformat="j2k", reversible=True)
    image.add_new("PixelData", "OB", encapsulate([bytes(frame)]))
    image["PixelData"].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = syntax


def _drop_types(dataset: Dataset) -> None:
    """Pass for implicit VR, so that pydicom writes each value's bytes and recodes no text."""
    for tag, element in list(dataset.items()):
        for item in dataset[tag].value if element.VR == "SQ" else ():
            _drop_types(item)
    dataset.set_original_encoding(True, True, dataset.original_character_set)
