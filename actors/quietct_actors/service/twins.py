"""Finding twins: series that hold the same scan, so that the later may correct the earlier.

They are looked for as each file arrives, while the wrong result could still leave, and again when
a series settles.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial

from quietct.errors import InputError
from quietct.sources.dicom.header import Slice
from quietct_actors.service.likeness import Picture, may_be_lossy, pixels_at, spot_of
from quietct_actors.service.reading import Landed, file_of, read_contents, slices_by_spot
from quietct_actors.service.settling import Stacked
from quietct_actors.service.state.events import Settled
from quietct_actors.service.state.machine import Machine, middle_tag, noise_tag
from quietct_actors.service.state.series import Series

# Each correction is found from the one before, so the last few twins are enough.
_MOST_TWINS = 8
# Without acquisition times, scans on one protocol can share their spots.
_MOST_AT_A_SPOT = 64
_MOST_PAIRS_KEPT = 2000


class Twins:
    """It reads the inbox's table of files, and the tags of series that have settled."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        # Whether two series are twins, so that this is not found out again for every slice.
        self._verdicts: dict[frozenset[str], bool] = {}

    def by_bytes(self, key: str, landed: Iterable[Landed]) -> tuple[str, ...]:
        """Those with a copy of one of these files, unless they are known to be twins."""
        query = "SELECT key FROM files WHERE pixels = ? AND key != ? ORDER BY rowid DESC LIMIT ?"
        rows = (self._machine.run(query, one.pixels, key, _MOST_TWINS) for one in landed)
        found = {twin for row in rows for (twin,) in row}
        return tuple(sorted(twin for twin in found if not self._verdict(key, twin)))

    def by_pixels(self, key: str, ours: Slice) -> set[str]:
        """Those in other bytes, or whose files are gone. Few slices need decoding for this."""
        picture, machine = Picture(ours), self._machine
        found = {*self._among_files(key, picture), *self._by_noise(key, picture)}
        if machine.count(middle := middle_tag(ours.origin_mm)) and picture.hash:
            found.update(machine.keys(f"{middle} {picture.hash}", _MOST_TWINS))
        return {twin for twin in found - {key} if not self._verdict(key, twin)}

    def on_settling(self, series: Series, stacked: Stacked, event: Settled) -> Iterator[str]:
        """Those of each new scan, even if it has other times or the other has long been sent."""
        machine = self._machine
        for scan, found in zip(stacked.scans, event.scans, strict=True):
            if not scan.is_dicom or series.version(scan.identity):
                continue
            yield from machine.keys(f"fingerprint {found.stack.fingerprint}", _MOST_TWINS)
            for one in stacked.slices_of(scan):
                yield from self._by_noise(series.key, Picture(one))
            hash_at = cache(partial(pixels_at, scan))
            # A correction may bring more slices. Anonymisers give different patients one UID.
            namesakes = machine.keys(f"uid {scan.series.series_uid}", _MOST_TWINS)
            for key in set(namesakes) - {series.key}:
                stacks = (version.stack for version in machine.get(key).versions)
                if any(s.middle_mm and hash_at(s.middle_mm) == s.middle_pixels for s in stacks):
                    yield key

    def note(self, key: str, other: str, is_twin: bool = True) -> None:
        """Call this for twins once the journal has their meeting."""
        if len(self._verdicts) > _MOST_PAIRS_KEPT:
            self._verdicts.clear()
        self._verdicts[frozenset((key, other))] = is_twin

    def _verdict(self, key: str, other: str) -> bool | None:
        return self._verdicts.get(frozenset((key, other)))

    def _among_files(self, key: str, ours: Picture) -> Iterator[str]:
        """Series under way that have a file at the same spot."""
        query = """SELECT key, folder, name, size, stamp FROM files CROSS JOIN tags USING (key)
            WHERE spot = ? AND key != ? AND tag = 'under way' ORDER BY files.rowid DESC LIMIT ?"""
        for other, *row in self._machine.run(query, spot := spot_of(ours.slice), key, _MOST_TWINS):
            if self._verdict(key, other) is None and ours.hash:
                with suppress(InputError, KeyError):
                    theirs = Picture(slices_by_spot(read_contents(file_of(*row))[other])[spot])
                    if ours.is_copy_of(theirs):
                        yield other
                    else:
                        self.note(key, other, False)

    def _by_noise(self, key: str, ours: Picture) -> Iterator[str]:
        """Series whose middle slice is at the same spot. With no lossy one, nothing is decoded."""
        spot, machine = spot_of(ours.slice), self._machine
        for is_lossy in (True, False) if may_be_lossy(ours.slice) else (True,):
            for other in set(machine.keys(noise_tag(spot, is_lossy), _MOST_AT_A_SPOT)) - {key}:
                noises = (version.stack.middle_noise for version in machine.get(other).versions)
                if any(one and one.spot == spot and ours.has_noise(one) for one in noises):
                    yield other
