"""A series' labels, and choosing series by them without an identifier being stored."""

import hashlib
import secrets
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from upath import UPath

from quietct.sources.findings import digest
from quietct.storage import read_file, write_file
from quietct_actors.service.paths import ServicePaths
from quietct_actors.service.state.series import Labels, Series

if TYPE_CHECKING:
    from pydicom import Dataset

_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
_SEARCHED = ("AccessionNumber", "PatientID")
# Identifiers are short, so whoever has the secret could try them all. This makes that slow.
_HASH_ROUNDS = 5000


@dataclass(frozen=True)
class Labeller:
    """Hashes identifiers with a secret that is OUT's own."""

    secret: bytes

    @classmethod
    def of(cls, out: UPath, create: bool = False) -> Self:
        file = ServicePaths(out).search_secret
        if create and not read_file(file):
            write_file(file, secrets.token_hex(16).encode(), private=True)
        return cls(read_file(file) or b"")

    def labels(self, header: Dataset) -> Labels:
        """`header` must be as it was read, so that the patient's attributes are still bytes."""
        raw = (getattr(header.get_item(keyword), "value", None) or b"" for keyword in _PATIENT)
        patient = digest(*(bytes(value).strip(b" \0").rstrip(b"^=") for value in raw))
        found = {keyword: str(header.get(keyword) or "") for keyword in _SEARCHED}
        return Labels(
            str(header.get("StudyInstanceUID") or ""),
            str(header.get("SeriesInstanceUID") or ""),
            number if isinstance(number := header.get("SeriesNumber"), int) else None,
            patient,
            tuple(self.search_key(keyword, value) for keyword, value in found.items() if value),
        )

    def search_key(self, keyword: str, value: str) -> str:
        text = f"{keyword} {value.strip().casefold()}".encode(errors="replace")
        return hashlib.pbkdf2_hmac("sha256", text, self.secret, _HASH_ROUNDS, 12).hex()


@dataclass(frozen=True)
class Search:
    """A series matches if it has one of the values of each field that is given.

    A UID is a study's, a series' or a result's.
    """

    labeller: Labeller
    accession: tuple[str, ...] = ()
    patient_id: tuple[str, ...] = ()
    uid: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.accession or self.patient_id or self.uid)

    def matches(self, series: Series) -> bool:
        labels = series.labels or Labels()
        exports = (result.export for _, result in series.results())
        uids = {labels.study_uid, labels.series_uid, *(one.series_uid for one in exports if one)}
        return self.has_uid(uids) and all(keys & set(labels.search_keys) for keys in self._keys)

    def has_uid(self, uids: set[str]) -> bool:
        return not self.uid or any(uid.strip() in uids - {""} for uid in self.uid)

    @cached_property
    def _keys(self) -> list[set[str]]:
        given = zip(_SEARCHED, (self.accession, self.patient_id), strict=True)
        key = self.labeller.search_key
        return [{key(keyword, one) for one in values} for keyword, values in given if values]
