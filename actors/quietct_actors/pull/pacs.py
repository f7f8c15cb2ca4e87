"""What a pull needs of a PACS, whichever protocol reaches it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from typing import Literal, Protocol

from pydicom.tag import Tag
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from quietct.sources.dicom import values
from quietct.sources.dicom.elements import Elements
from quietct_actors.network.addresses import Peer, Url
from quietct_actors.network.faults import PeerError, RefusalError, UnreachableError
from quietct_actors.network.tls import Tls

Level = Literal["STUDY", "SERIES", "IMAGE"]
# Takes the bytes of a DICOM file, and tells whether they were kept.
Receiver = Callable[[bytes], bool]

ATTEMPTS = 3
retried = retry(
    retry=retry_if_exception(
        lambda e: isinstance(e, PeerError) and not isinstance(e, RefusalError)
    ),
    stop=stop_after_attempt(ATTEMPTS),
    wait=wait_exponential(),
    reraise=True,
)


@dataclass(frozen=True)
class Link:
    """How to reach the PACS.

    `port` takes what C-MOVE sends, from the PACS's own address and from those in `senders`.
    """

    address: Peer | Url
    ae_title: str
    tls: Tls | None
    patience_s: float
    port: int
    only_move: bool
    senders: tuple[IPv4Network | IPv6Network, ...]
    connections: int


@dataclass(frozen=True)
class Match:
    """One study, series or image that a query found, as raw elements like a file's header."""

    elements: Elements

    def __getitem__(self, keyword: str) -> str:
        """Printable text, which is empty where the PACS gave nothing."""
        return values.text(self.elements, int(Tag(keyword)))

    def number(self, keyword: str) -> float | None:
        return values.number(self.elements, int(Tag(keyword)))

    def count(self, keyword: str) -> int:
        return int(self.number(keyword) or 0)


@dataclass(frozen=True)
class Answer:
    """`cut` is what the PACS said, if it said that there may be more matches than these."""

    matches: list[Match]
    cut: str | None = None


@dataclass(frozen=True)
class RemoteSeries:
    """A series in the PACS, with its study.

    It `is_described` if the PACS answered enough to choose it. If not, one of its images decides.
    """

    study: Match
    series: Match
    is_described: bool = True

    @property
    def uids(self) -> tuple[str, str]:
        return self.study["StudyInstanceUID"], self.series["SeriesInstanceUID"]

    @property
    def keys(self) -> dict[str, str]:
        return dict(zip(("StudyInstanceUID", "SeriesInstanceUID"), self.uids, strict=True))

    @property
    def stated_images(self) -> int:
        """Zero if the PACS does not count them."""
        return self.series.count("NumberOfSeriesRelatedInstances")

    def __str__(self) -> str:
        number, description = self.series["SeriesNumber"], self.series["SeriesDescription"]
        return f"{describe_study(self.study)}, series {number or '?'} {description}".rstrip()


class Pacs(Protocol):
    """One connection, for one thread. Its faults are `PeerError`s."""

    def find(self, level: Level, keys: Mapping[str, str]) -> Answer:
        """`keys` are DICOM keywords. One with an empty value asks for that attribute."""

    def retrieve(self, series: RemoteSeries, images: Sequence[str] | None) -> int:
        """Hand the images with these UIDs, or the whole series, to the connection's `Receiver`.

        Returns the number that the PACS says it sent, or zero where the protocol has none.
        """

    def close(self) -> None: ...


def find_or_cut(pacs: Pacs, level: Level, keys: Mapping[str, str]) -> Answer:
    """A query that fails, as on one damaged study, has no matches. Only a lost PACS raises."""
    try:
        return retried(pacs.find)(level, keys)
    except UnreachableError:
        raise
    except PeerError as error:
        return Answer([], str(error))


def describe_study(study: Match) -> str:
    name = study["AccessionNumber"] or study["StudyInstanceUID"]
    return f"patient {study['PatientID'] or '?'}, study {name} of {study['StudyDate'] or '?'}"
