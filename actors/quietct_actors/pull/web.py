"""A PACS that is reached by DICOMweb: QIDO-RS to search, and WADO-RS to retrieve."""

import io
import logging
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

import requests
from pydicom import Dataset, dcmwrite
from pydicom.errors import InvalidDicomError
from pydicom.tag import Tag

from quietct.sources.dicom.elements import Elements
from quietct_actors.network.dicomweb import DicomWeb
from quietct_actors.network.faults import PeerError, RefusalError
from quietct_actors.pull.pacs import Answer, Level, Match, Receiver, RemoteSeries

_AS_STORED = (("application/dicom", "*"),)
_UTF_8 = {int(Tag("SpecificCharacterSet")): b"ISO_IR 192"}
# Some services do not decode what a URL must escape, and others take a comma for a list. Such
# characters are asked for as wild, and the answers are then compared with what the user wrote.
_UNSAFE = re.compile(r"[^\w.~-]+", re.ASCII)
_UID_KEYS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


class WebPacs:
    def __init__(self, web: DicomWeb, receiver: Receiver) -> None:
        self._web, self._receiver = web, receiver
        self._longest_page = 0
        self._media_types: Any = _AS_STORED
        self._response = requests.Response()
        web.session.hooks["response"].append(self._note)
        # It would repeat each of the service's warnings, which `find` acts on.
        logging.getLogger("dicomweb_client").setLevel(logging.ERROR)

    def find(self, level: Level, keys: Mapping[str, str]) -> Answer:
        """All pages. A page that is shorter than an earlier one is the last."""
        found: dict[tuple[str, str], Match] = {}
        offset, cut = 0, None
        while True:
            try:
                page = self._page(level, keys, offset)
            except RefusalError as error:
                if self._response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    return Answer([*found.values()], str(error))
                if not offset:
                    raise
                page = []
            before, offset = len(found), offset + len(page)
            found |= {(one[_UID_KEYS[level]], one["PatientID"]): one for one in page}
            if len(found) == before:
                # It has no more, or cannot go past its cap, or does not heed the offset.
                return Answer([*found.values()], cut)
            warning = self._response.headers.get("Warning", "")
            cut = "it has more matches" if "result" in warning.lower() else None
            if len(page) < self._longest_page and not cut:
                shifted = len(found) < offset and before > 0
                return Answer([*found.values()], "its pages overlap" if shifted else None)
            self._longest_page = max(self._longest_page, len(page))

    def retrieve(self, series: RemoteSeries, images: Sequence[str] | None) -> int:
        try:
            self._retrieve(series, images)
        except RefusalError:
            if self._response.status_code != HTTPStatus.NOT_ACCEPTABLE or not self._media_types:
                raise
            # Every service can send explicit VR little endian, which is what is asked for then.
            self._media_types = None
            self._retrieve(series, images)
        return 0

    def close(self) -> None:
        self._web.close()

    def _retrieve(self, series: RemoteSeries, images: Sequence[str] | None) -> None:
        client, kinds = self._web.client, self._media_types or ("application/dicom",)
        with self._web.translated_faults():
            datasets: Iterable[Dataset] = (
                client.iter_series(*series.uids, kinds)
                if images is None
                else (client.retrieve_instance(*series.uids, uid, kinds) for uid in images)
            )
            try:
                for dataset in datasets:
                    self._receiver(_as_sent(dataset))
            except ValueError, LookupError, EOFError, struct.error, InvalidDicomError:
                raise PeerError("an image is missing from its answer, or cut off") from None

    def _page(self, level: Level, keys: Mapping[str, str], offset: int) -> list[Match]:
        client = self._web.client
        filters = {keyword: _UNSAFE.sub("*", value) for keyword, value in keys.items() if value}
        asked: dict[str, Any] = {
            "fields": [keyword for keyword in keys if keyword not in filters],
            "search_filters": filters,
            "offset": offset or None,
        }
        with self._web.translated_faults():
            if level == "STUDY":
                rows = client.search_for_studies(**asked)
            elif level == "SERIES":
                rows = client.search_for_series(filters.pop("StudyInstanceUID", None), **asked)
            else:
                parents = filters.pop("StudyInstanceUID"), filters.pop("SeriesInstanceUID")
                rows = client.search_for_instances(*parents, **asked)
            return [Match(_elements(row)) for row in rows]

    def _note(self, response: requests.Response, **_: Any) -> None:
        self._response = response


def _elements(row: Mapping[str, Any]) -> Elements:
    """DICOM's JSON, as the text that a file would hold."""
    texts = {
        int(tag, 16): "\\".join("" if one is None else str(one) for one in item.get("Value") or ())
        for tag, item in row.items()
    }
    return {tag: text.encode(errors="replace") for tag, text in texts.items()} | _UTF_8


def _as_sent(dataset: Any) -> bytes:
    """Encoding it anew would be slow, and would hide that it was cut off."""
    if isinstance(dataset.buffer, io.BytesIO):
        return dataset.buffer.getvalue()
    # Of a deflated file, pydicom keeps only what it has inflated.
    dcmwrite(encoded := io.BytesIO(), dataset)
    return encoded.getvalue()
