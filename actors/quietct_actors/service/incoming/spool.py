"""Where received files are kept. Each is named by a hash, never by anything that it says."""

import hashlib
import io
import threading
from contextlib import suppress
from pathlib import Path

from pydicom.filereader import read_file_meta_info
from upath import UPath

from quietct.sources.dicom.elements import FIRST_READ, dataset_start
from quietct.sources.dicom.header import Header, read_header
from quietct.sources.dicom.stored import Stored
from quietct.sources.files import (
    UNPACKING_ERRORS,
    Damaged,
    SourceFile,
    inflated,
    local_stamp,
    read_exactly,
)
from quietct.sources.findings import OWN_OUTPUT, SetAside, digest
from quietct.sources.inflating import DEFLATE
from quietct.storage import make_folder, read_file, remove_partial_files, write_file
from quietct_actors.service.incoming.inbox import Inbox

_LOCKS = 64


class Spool:
    """`series` has a folder for each series, and `aside` has the objects that are no CT scan."""

    def __init__(self, folder: Path, inbox: Inbox) -> None:
        folder = folder.resolve()
        self.series, self._aside, self._inbox = folder / "series", folder / "aside", inbox
        # A series must not expire while one of its files is being acknowledged.
        self._locks = [threading.Lock() for _ in range(_LOCKS)]
        folder.parent.mkdir(parents=True, exist_ok=True)
        for place in (folder, self.series, self._aside):
            make_folder(UPath(place), private=True)
        for place in (self._aside, *self.series.iterdir()):
            remove_partial_files(UPath(place))

    def store(self, meta: bytes, dataset: bytes) -> None:
        """Put an object on disk, in the place of any earlier one of it, or raise Damaged."""
        checksum, content = hashlib.sha256(dataset).hexdigest()[:32], meta + dataset
        try:
            header = _check(checksum, content)
        except SetAside:
            write_file(UPath(self._aside / f"{checksum}.dcm"), content, private=True)
            return
        key = header.key
        path = self.series / key / f"{_image_name(header) or checksum}.dcm"
        with self._lock_of(key):
            make_folder(UPath(path.parent), private=True)
            # A scan in flight would take a file that is written again for a changed one.
            if not (read_file(UPath(path)) or b"").endswith(dataset):
                write_file(UPath(path), content, private=True)
            status = path.stat()
            file = SourceFile(str(path), None, status.st_size, local_stamp(status))
            self._inbox.add(str(self.series), file, [key], old=False, received=True)

    def sender_of(self, path: str) -> str:
        """The title of the sender of a file, if it is one of the spool's."""
        if not Path(path).is_relative_to(self.series):
            return ""
        return str(read_file_meta_info(path).get("SendingApplicationEntityTitle", ""))

    def forget_missing(self, key: str) -> None:
        """Nothing watches the spool, so the inbox would wait for a removed file without end."""
        with self._lock_of(key):
            for path in (Path(file.url) for file in self._inbox.files(key)):
                if path.is_relative_to(self.series) and self.series.is_dir() and not path.exists():
                    self._inbox.remove(str(path))

    def expire_series(self, key: str, ended_before: float) -> None:
        with self._lock_of(key):
            paths = [Path(file.url) for file in self._inbox.forget(key, ended_before)]
            for path in paths:
                if path.is_relative_to(self.series):
                    path.unlink(missing_ok=True)
            with suppress(OSError):
                (self.series / key).rmdir()

    def expire_aside(self, came_before: float) -> None:
        for path in self._aside.glob("*.dcm"):
            if path.stat().st_mtime <= came_before:
                path.unlink()

    def _lock_of(self, key: str) -> threading.Lock:
        return self._locks[hash(key) % _LOCKS]


def _image_name(header: Header) -> str | None:
    """An image that is sent again takes its own place. Anonymisers give many one UID, or none."""
    one = header.slices[0]
    labels = one.acquisition, one.temporal, one.time, one.series.kernel, one.orientation
    return digest(one.instance_uid, one.origin_mm, labels) if one.instance_uid else None


def _check(name: str, content: bytes) -> Header:
    """Raises SetAside for what is no CT scan, and Damaged for what is not whole."""
    file, stream = SourceFile(name, None, len(content), ""), io.BytesIO(content)
    head = stream.read(FIRST_READ)
    try:
        header = read_header(file, stream, head, dataset_start(head) or 0)
        if header and header.slices and not header.damage:
            _check_inflates(file, stream, header.slices[-1].stored)
    except UNPACKING_ERRORS as error:
        raise Damaged("cannot be inflated") from error
    if header is None or header.damage:
        raise Damaged(header.damage if header else "is not DICOM")
    if header.own_output:
        raise SetAside(OWN_OUTPUT)
    return header


def _check_inflates(file: SourceFile, stream: io.BytesIO, last: Stored) -> None:
    """The size of a deflated object does not tell whether it is whole."""
    if last.encoding.deflated_at is not None:
        stream.seek(last.encoding.deflated_at)
        read_exactly(inflated(stream, DEFLATE, file), *last.spans[-1])
