"""One stack whose every slice has its own series UID, as careless anonymisers leave it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from quietct.sources.dicom.copies import PixelDigest
from quietct.sources.dicom.header import Header
from quietct.sources.dicom.stacking import stack_series
from quietct.sources.findings import Failed, Skipped
from quietct.sources.scan import Scan

FEWEST_SLICES = 3
# A few slices may be missing. Single slices of different patients have no common step at all.
_EVEN_SHARE = 0.8


def stack_headers(
    headers: Sequence[Header], pixel_digest: PixelDigest
) -> Iterator[Scan | Skipped | Failed]:
    """Stack one series, or the series of one slice each that share a folder and a `family`."""
    series: dict[str, list[Header]] = {}
    for header in headers:
        series.setdefault(header.key, []).append(header)
    if len(series) >= FEWEST_SLICES:
        together = [header._replace(key=min(series)) for header in headers]
        for found in stack_series(together, pixel_digest):
            if isinstance(found, Scan) and _is_even(found):
                yield replace(found, uids_differ=True)
                files = set(found.files)
                series = {
                    k: ones for k, ones in series.items() if files.isdisjoint(h.file for h in ones)
                }
    for ones in series.values():
        yield from stack_series(ones, pixel_digest)


def _is_even(scan: Scan) -> bool:
    steps = np.diff(scan.geometry.origins_mm, axis=0)
    if len(steps) < FEWEST_SLICES - 1:
        return False
    usual = np.median(steps, axis=0)
    alike = np.linalg.norm(steps - usual, axis=1) <= max(0.11, 0.02 * np.linalg.norm(usual))
    return bool(alike.mean() >= _EVEN_SHARE)
