"""The folder that is pulled into, where a series appears whole or not at all.

    DIR/PATIENT/DATE-ACCESSION/NUMBER-DESCRIPTION-HASH/UID.dcm
    DIR/.quietct/pull/HASH/UID.dcm      a series that is not complete yet

HASH comes from the study's and the series' UID, so a series is known again when its labels change.
"""

import io
import json
import re
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from quietct.errors import InputError
from quietct.sources.dicom.elements import UNDEFINED, Parser, Tag, dataset_start
from quietct.sources.dicom.values import code
from quietct.sources.files import UNPACKING_ERRORS, Damaged, SourceFile
from quietct.sources.findings import digest
from quietct.storage import sync_folder
from quietct_actors.network.faults import RefusalError
from quietct_actors.network.pulled import MARK
from quietct_actors.pull.pacs import Match, RemoteSeries

_VERSION = 1
_HASH_LETTERS, _SYNCS_AT_ONCE = 12, 8
_CT_CLASSES = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.2(\.\d)?")
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"


class Download:
    """The images of one series that have come so far, in this run or an earlier one.

    `refusal` tells why an image was last not kept, and `error` why no more should be fetched.
    """

    def __init__(self, series: RemoteSeries, staging: Path, final: Path, syncer: Executor) -> None:
        self._syncer, self._syncs = syncer, list[Future[None]]()
        self.series, self.final, self.refusal = series, final, ""
        self.error: OSError | RefusalError | None = None
        self._staging = staging
        self.first: Match | None = None
        self._names = _image_names(final)
        (staging / MARK.parent).mkdir(parents=True, exist_ok=True)
        for name in _image_names(staging):
            try:
                # A power cut can leave a file short.
                self._check_patient(_read_header((staging / name).read_bytes()))
                self._hold(name)
            except Damaged:
                (staging / name).unlink()

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, image_uid: str) -> bool:
        return _file_name(image_uid) in self._names

    def add(self, image: Match, content: bytes) -> None:
        self._check_patient(image)
        if (name := _file_name(image["SOPInstanceUID"])) not in self._names:
            partial = self._staging / MARK.parent / f"{threading.get_ident()}.tmp"
            partial.write_bytes(content)
            partial.replace(self._staging / name)
            self._hold(name)

    def raise_fault(self) -> None:
        """What has come is dropped if it could mix patients, so that no later run completes it."""
        if isinstance(self.error, RefusalError):
            self.discard()
        if self.error:
            raise self.error

    def discard(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

    def publish(self) -> None:
        """Move the series into place, or its new images if it has grown since it was pulled."""
        for partial in (self._staging / MARK.parent).glob("*.tmp"):
            partial.unlink()
        (self._staging / MARK).write_text(json.dumps({"version": _VERSION, "images": len(self)}))
        files = [*_image_names(self._staging), str(MARK)]
        for path in self._staging / MARK, self._staging:
            sync_folder(path)
        for sync in self._syncs:
            sync.result()
        self.final.parent.mkdir(parents=True, exist_ok=True)
        if self.final.exists():
            (self.final / MARK.parent).mkdir(exist_ok=True)
            for file in files:
                (self._staging / file).replace(self.final / file)
            shutil.rmtree(self._staging)
        else:
            self._staging.rename(self.final)
        sync_folder(self.final.parent)

    def _hold(self, name: str) -> None:
        """Syncing a file takes longer than fetching it, so several are synced meanwhile."""
        self._names.add(name)
        self._syncs.append(self._syncer.submit(sync_folder, self._staging / name))

    def _check_patient(self, image: Match) -> None:
        self.first = self.first or image
        if image["PatientID"] != self.first["PatientID"]:
            self.error = RefusalError("the PACS holds images of several patients under its UIDs")
            raise Damaged("belongs to another patient than the rest")


class PullFolder:
    """Nothing is written until `locked` is entered."""

    def __init__(self, root: Path) -> None:
        self.root, self._staging = root, root / ".quietct" / "pull"
        self._pulled = {path.name[-_HASH_LETTERS:]: path for path in root.glob("[!.]*/*/*-*")}
        self._downloads: dict[tuple[str, str], Download] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._staging.parent.mkdir(parents=True, exist_ok=True)
        self._staging.mkdir(0o700, exist_ok=True)
        try:
            lock = FileLock(self._staging / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another pull is writing to {self.root}: wait for it") from None
        with lock:
            yield

    def place_of(self, one: RemoteSeries) -> Path:
        study, series, name = one.study, one.series, _hash(one)
        return self._pulled.get(name) or self.root.joinpath(
            _plain(study["PatientID"]),
            _plain(f"{study['StudyDate']}-{study['AccessionNumber'] or digest(one.uids[0])[:8]}"),
            _plain(f"{series['SeriesNumber']}-{series['SeriesDescription']}") + f"-{name}",
        )

    def images_held(self, series: RemoteSeries) -> int:
        return len(_image_names(self.place_of(series)))

    @contextmanager
    def downloading(self, series: RemoteSeries) -> Iterator[Download]:
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as syncer:
            staging = self._staging / _hash(series)
            self._downloads[series.uids] = Download(series, staging, self.place_of(series), syncer)
            try:
                yield self._downloads[series.uids]
            finally:
                del self._downloads[series.uids]

    def receive(self, content: bytes) -> bool:
        """Keep a file if it is whole, and belongs to a series that is being downloaded."""
        concerned = list(self._downloads.values())
        try:
            image = _read_header(content)
            uids = image["StudyInstanceUID"], image["SeriesInstanceUID"]
            if (download := self._downloads.get(uids)) is None:
                raise Damaged("has other UIDs than the PACS lists")
            concerned = [download]
            download.add(image, content)
            return True
        except Damaged as error:
            for download in concerned:
                download.refusal = f"an image {str(error).partition(';')[0]}"
        except OSError as error:
            for download in concerned:
                download.error = error
        return False


def _read_header(content: bytes) -> Match:
    """Raises Damaged for a file that is not whole."""
    file = SourceFile("", None, len(content), "")
    parser = Parser(file, io.BytesIO(content), content, dataset_start(content) or 0)
    elements = parser.elements
    try:
        parser.read_meta()
        parser.read_until(Tag.SERIES_NUMBER)
        if _CT_CLASSES.fullmatch(code(elements, Tag.SOP_CLASS)) and parser.deflated_at is None:
            start, length = parser.read_to_pixels()
            is_whole = (
                content.rfind(_END_OF_FRAGMENTS, start) > 0
                if length == UNDEFINED
                else start + length <= len(content)
            )
            if not is_whole:
                raise Damaged("is cut off")
    except UNPACKING_ERRORS as error:
        raise Damaged("cannot be inflated") from error
    return Match(elements)


def _hash(series: RemoteSeries) -> str:
    return digest(*series.uids)[:_HASH_LETTERS]


def _file_name(uid: str) -> str:
    return f"{uid if re.fullmatch(r'[0-9][0-9.]{0,99}', uid) else digest(uid)}.dcm"


def _image_names(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("[!.]*.dcm")}


def _plain(label: str) -> str:
    """A name that every file system takes, and that is neither hidden nor a way out of DIR."""
    return re.sub(r"[^\w-]+", "_", label)[:48].strip("_-") or "unknown"
