"""Fetching the chosen series over a few connections, at a pace that the PACS can bear."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Literal

from quietct.sources.selection import Selection
from quietct_actors.network.faults import PeerError, RefusalError, UnreachableError
from quietct_actors.pull.choosing import why_not_sample
from quietct_actors.pull.folder import Download, PullFolder
from quietct_actors.pull.pacs import Pacs, RemoteSeries, find_or_cut, retried

# A PACS that waits much longer for an image to be taken may give up.
_LONGEST_STALL_S = 5.0


class Pace:
    """Holds all connections together to a rate, and each to a pause between two series."""

    def __init__(self, mb_per_s: float | None = None, pause_s: float = 0) -> None:
        self._s_per_byte, self._pause_s = 1e-6 / mb_per_s if mb_per_s else 0, pause_s
        self._due, self._lock, self._thread = 0.0, threading.Lock(), threading.local()

    def after_image(self, size: int) -> None:
        with self._lock:
            cost_s = size * self._s_per_byte
            # The time that the image itself took counts, but no credit builds up.
            self._due = max(self._due + cost_s, time.monotonic())
        self._wait(_LONGEST_STALL_S)

    def before_series(self) -> None:
        if getattr(self._thread, "has_fetched", False):
            time.sleep(self._pause_s)
        self._thread.has_fetched = True
        self._wait(float("inf"))

    def _wait(self, most_s: float) -> None:
        if (early_s := self._due - time.monotonic()) > 0:
            time.sleep(min(early_s, most_s))


@dataclass(frozen=True)
class Outcome:
    """`note` gives the folder and the count of a series that was fetched, and else the reason."""

    series: RemoteSeries
    state: Literal["fetched", "left", "failed"]
    note: str


def missing_images(pacs: Pacs, folder: PullFolder, series: RemoteSeries) -> int | None:
    """How many images of a series are not in the folder yet, or None if nobody can tell."""
    held = folder.images_held(series)
    count = series.stated_images or len(_list_images(pacs, series))
    return max(count - held, 0) if count else (0 if held else None)


def fetch_all(
    connections: Sequence[Pacs],
    folder: PullFolder,
    chosen: Sequence[RemoteSeries],
    selection: Selection,
    pace: Pace,
) -> Iterator[Outcome]:
    """Outcomes as they come. A PACS that stays out of reach, or a full disk, ends the pull."""
    idle: SimpleQueue[Pacs] = SimpleQueue()
    for connection in connections:
        idle.put(connection)
    stopping = threading.Event()

    def fetch(series: RemoteSeries) -> Outcome | None:
        if stopping.is_set():
            return None
        pacs = idle.get()
        try:
            pace.before_series()
            return _fetch(pacs, folder, series, selection)
        except BaseException:
            stopping.set()
            raise
        finally:
            idle.put(pacs)

    pool = ThreadPoolExecutor(len(connections))
    futures = [pool.submit(fetch, series) for series in chosen]
    pool.shutdown(wait=False)
    try:
        for future in as_completed(futures):
            if not future.exception() and (outcome := future.result()):
                yield outcome
    finally:
        stopping.set()
    for future in futures:
        future.result()


def _fetch(pacs: Pacs, folder: PullFolder, series: RemoteSeries, selection: Selection) -> Outcome:
    with folder.downloading(series) as download:
        try:
            if not series.is_described:
                retried(_fetch_sample)(pacs, download)
                if reason := download.first and why_not_sample(selection, download.first):
                    download.discard()
                    return Outcome(series, "left", reason)
            retried(_complete)(pacs, download)
        except PeerError as error:
            if isinstance(error, UnreachableError):
                # This raises in turn, unless the fault lay with this series alone.
                pacs.find("SERIES", series.keys)
            of = f" of {series.stated_images}" if series.stated_images else ""
            why = "; ".join(filter(None, [str(error), download.refusal]))
            return Outcome(series, "failed", f"{len(download)}{of} images came: {why}")
        download.publish()
        return Outcome(series, "fetched", f"{download.final}  {describe_count(len(download))}")


def _fetch_sample(pacs: Pacs, download: Download) -> None:
    if not download.first and (listed := _list_images(pacs, download.series)):
        with suppress(RefusalError):
            pacs.retrieve(download.series, [listed[len(listed) // 2]])


def describe_count(images: int | None) -> str:
    return "images not counted" if images is None else f"{images} image{'s' * (images != 1)}"


def _complete(pacs: Pacs, download: Download) -> None:
    """Return only if the download holds every image, by each count that the PACS gives."""
    series, expected = download.series, download.series.stated_images
    listed = _list_images(pacs, series) if len(download) or not expected else []
    # Only a list that agrees with the count tells which images are lacking.
    lacking = (
        [uid for uid in listed if uid not in download] if 0 < expected <= len(listed) else None
    )
    try:
        sent = 0 if lacking == [] else pacs.retrieve(series, lacking)
    except RefusalError:
        if lacking is None:
            raise
        sent = pacs.retrieve(series, None)
    finally:
        download.raise_fault()
    if 0 < expected < len(download):
        # The series has grown since it was counted, and may have done so again.
        listed = _list_images(pacs, series)
    expected = max(expected, len(listed), sent)
    if not expected:
        raise RefusalError("the PACS gives no count of the images, so none can be checked")
    if len(download) < expected or not all(uid in download for uid in listed):
        raise PeerError(f"it counts {expected}, but sent no more")


def _list_images(pacs: Pacs, series: RemoteSeries) -> list[str]:
    images = find_or_cut(pacs, "IMAGE", series.keys | {"SOPInstanceUID": ""}).matches
    return list(dict.fromkeys(image["SOPInstanceUID"] for image in images))
