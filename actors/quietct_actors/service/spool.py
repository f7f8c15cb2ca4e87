"""Where received files are kept. Each is named by a hash, never by anything that it says."""

import hashlib
import io
import threading
import uuid
from contextlib import suppress
from dataclasses import replace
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
from quietct.sources.walking import list_folder
from quietct.storage import make_folder, read_file, remove_partial_files, write_file
from quietct_actors.service.inbox import Inbox
from quietct_actors.service.reading import read_landed
from quietct_actors.service.state.events import Arrived
from quietct_actors.service.state.series import Series

_LOCKS = 64


class Spool:
    """`series` has a folder for each series, and `aside` has the objects that are no CT scan."""

    def __init__(self, folder: Path, inbox: Inbox) -> None:
        folder = folder.resolve()
        self.series, self._aside, self._inbox = folder / "series", folder / "aside", inbox
        self.root = str(self.series)
        # A series must not expire while one of its files is being acknowledged.
        self._locks = [threading.Lock() for _ in range(_LOCKS)]
        folder.parent.mkdir(parents=True, exist_ok=True)
        for place in (folder, self.series, self._aside):
            make_folder(UPath(place), private=True)
        for place in (self._aside, *self.series.iterdir()):
            remove_partial_files(UPath(place))

    def store(self, header: Header, meta: bytes, dataset: bytes, arrival: Arrived) -> None:
        """Put an image on disk, in the place of any earlier one of it, and report its arrival."""
        path = self.series / header.key / f"{_image_name(header) or _checksum(dataset)}.dcm"
        with self._lock_of(header.key):
            make_folder(UPath(path.parent), private=True)
            earlier = read_file(UPath(path))
            # A scan in flight would take a file that is written again for a changed one.
            if is_written := not (earlier or b"").endswith(dataset):
                write_file(UPath(path), meta + dataset, private=True)
            status = path.stat()
            file = SourceFile(str(path), None, status.st_size, local_stamp(status))
            slices = tuple(one._replace(file=file) for one in header.slices)
            read = header._replace(file=file, slices=slices) if is_written else None
            self._inbox.add([read_landed(file, 0, read)], replace(arrival, new=earlier is None))

    def set_aside(self, meta: bytes, dataset: bytes) -> None:
        write_file(UPath(self._aside / f"{_checksum(dataset)}.dcm"), meta + dataset, private=True)

    def count(self, key: str) -> int:
        return len(self._inbox.files(key))

    def recover(self, first_start: float, journal_start: float) -> None:
        """Bring the inbox up to date with the files, which outlast a power cut and a lost index.

        Files from before the service's first start on OUT are old. If the journal has missed the
        arrival of later ones, then nothing says that their sender had finished.
        """
        for folder in sorted({*self._inbox.folders(self.root), *map(str, self.series.iterdir())}):
            stamps = self._inbox.stamps(folder)
            files = (one for one in list_folder(folder)[0] if isinstance(one, SourceFile))
            unnoted = [file for file in files if stamps.pop(file.url, None) != file.stamp]
            if landed := [read_landed(f, Path(f.url).stat().st_mtime) for f in unnoted]:
                last = max(landed, key=lambda one: one.at)
                known_until = max(self._inbox.machine.get(k).arrived_at for k in last.contents)
                arrival = Arrived(
                    "old" if last.at < first_start else "dicom",
                    self.root,
                    association="unknown" if last.at > max(known_until, journal_start) else "",
                    sender=_sender_of(last.file),
                )
                self._inbox.add(landed, arrival, found_again=last.at <= known_until)
            self._inbox.remove(stamps, self.root)

    def forget_missing(self, key: str) -> None:
        """Nothing watches the spool, so the intake would wait for a removed file without end."""
        with self._lock_of(key):
            if self.series.is_dir():
                gone = [str(path) for path in self._files(key) if not path.exists()]
                self._inbox.remove(gone, self.root)

    def series_keys(self) -> list[str]:
        return self._inbox.keys(self.root)

    def expire_series(self, series: Series) -> None:
        """Remove a series' files, unless something has happened to it since it ended."""
        with self._lock_of(key := series.key):
            if self._inbox.machine.get(key).turn != series.turn:
                return
            for path in (paths := self._files(key)):
                path.unlink(missing_ok=True)
            self._inbox.forget(map(str, paths))
            for folder in {path.parent for path in paths}:
                with suppress(OSError):
                    folder.rmdir()

    def expire_aside(self, came_before: float) -> None:
        for path in self._aside.glob("*.dcm"):
            if path.stat().st_mtime <= came_before:
                path.unlink()

    def _files(self, key: str) -> list[Path]:
        paths = (Path(file.url) for file in self._inbox.files(key))
        return [path for path in paths if path.is_relative_to(self.series)]

    def _lock_of(self, key: str) -> threading.Lock:
        return self._locks[hash(key) % _LOCKS]


def read_received(content: bytes) -> Header:
    """The header of a file in memory, which has its `damage` if the file is not whole.

    Raises SetAside for what is no CT scan, and Damaged if too little is there to tell its series.
    """
    file, stream = SourceFile(uuid.uuid4().hex, None, len(content), ""), io.BytesIO(content)
    head, header = stream.read(FIRST_READ), None
    try:
        header = read_header(file, stream, head, dataset_start(head) or 0)
        if header and header.slices and not header.damage:
            _check_inflates(file, stream, header.slices[-1].stored)
    except (Damaged, *UNPACKING_ERRORS) as error:
        cause = str(error) if isinstance(error, Damaged) else "cannot be inflated"
        if not header:
            raise Damaged(cause) from error
        header = header._replace(damage=cause)
    if header is None:
        raise Damaged("is not DICOM")
    if header.own_output:
        raise SetAside(OWN_OUTPUT)
    return header


def _check_inflates(file: SourceFile, stream: io.BytesIO, last: Stored) -> None:
    """The size of a deflated object does not tell whether it is whole."""
    if last.encoding.deflated_at is not None:
        stream.seek(last.encoding.deflated_at)
        read_exactly(inflated(stream, DEFLATE, file), *last.spans[-1])


def _image_name(header: Header) -> str | None:
    """An image that is sent again takes its own place. Anonymisers give many one UID, or none."""
    one = header.slices[0]
    labels = one.acquisition, one.temporal, one.time, one.series.kernel, one.orientation
    return digest(one.instance_uid, one.origin_mm, labels) if one.instance_uid else None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _sender_of(file: SourceFile) -> str:
    with suppress(Exception):
        return str(read_file_meta_info(file.url).get("SendingApplicationEntityTitle", ""))
    return ""
