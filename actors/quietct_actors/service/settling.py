"""Looking at a series' files once they are quiet, to tell the policy what they hold."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

from quietct.engine.job import Job
from quietct.errors import InputError
from quietct.sources.dicom.header import Header
from quietct.sources.dicom.pixels import pixel_digest
from quietct.sources.dicom.stacking import stack_series
from quietct.sources.files import SourceChanged, SourceFile, common_source, stamp_now
from quietct.sources.findings import Failed, digest
from quietct.sources.geometry import Vector
from quietct.sources.scan import Scan
from quietct_actors.service.engine_link import Results, failure_key
from quietct_actors.service.inbox import MOST_TWINS
from quietct_actors.service.reading import Content, hu_hash
from quietct_actors.service.rules import Route, Routing
from quietct_actors.service.state.events import Found, Settled
from quietct_actors.service.state.machine import Machine
from quietct_actors.service.state.series import Series, Signature, Stack

_IMAGE_DIGITS = 10


def image_hash(instance_uid: str) -> str:
    return digest(instance_uid)[:_IMAGE_DIGITS]


@dataclass
class Stacked:
    """A series as its files now have it. `images` has a hash for each frame, which copies share."""

    files: list[SourceFile]
    scans: list[Scan]
    failed: list[Failed]
    images: dict[tuple[SourceFile, int], str]
    instances: set[str]
    lies_by_a_broken_file: bool = False
    routes: dict[str, Route] = field(default_factory=dict)

    @classmethod
    def read(cls, files: list[SourceFile], read: Callable[[SourceFile], list[Content]]) -> Self:
        """Raises SourceChanged if a file is no longer as it was noted."""
        contents = [one for file in files for one in read(file)]
        for file in files:
            if stamp_now(file.url) != file.stamp:
                raise SourceChanged(file.url, "changed")
        headers = [one for one in contents if isinstance(one, Header)]
        found = list(stack_series(headers, pixel_digest)) if headers else contents[:1]
        slices = [one for header in headers for one in header.slices]
        return cls(
            files,
            [one for one in found if isinstance(one, Scan)],
            # A failure with no series beside scans is a bad copy of a slice that has a good one.
            [one for one in found if isinstance(one, Failed) and (one.series or not headers)],
            {
                (s.file, s.frame): digest(s.instance_uid, s.origin_mm)[:_IMAGE_DIGITS]
                for s in slices
            },
            {image_hash(one.instance_uid) for one in slices},
        )

    def settled(self, series: Series, routing: Routing, results: Results, redo: bool) -> Settled:
        """This also fills in `routes`."""
        return Settled(
            series.turn,
            tuple(self._found(scan, series, routing, results, redo) for scan in self.scans),
            tuple(map(failure_key, self.failed)),
            has_gap=self.lies_by_a_broken_file or any(one.geometry.gaps for one in self.scans),
            lacks_images=self.lies_by_a_broken_file or not series.missed <= self.instances,
            place=digest(common_source(self.files)) if self.files else "",
            backfill=redo,
            scattered=series.scattered,
        )

    def twins(self, series: Series, event: Settled, machine: Machine) -> Iterator[str]:
        """Other series with the pixels of a new scan, whatever their encoding, or once had them."""
        for scan, found in zip(self.scans, event.scans, strict=True):
            if not scan.is_dicom or series.version(scan.identity):
                continue
            yield from machine.keys(f"fingerprint {found.stack.fingerprint}", MOST_TWINS)
            pixels_at = cache(partial(_pixels_at, scan))
            # A correction may bring more slices. Anonymisers give different patients one UID.
            for key in machine.keys(f"uid {scan.series.series_uid}", MOST_TWINS):
                stacks = [] if key == series.key else [v.stack for v in machine.get(key).versions]
                if any(s.middle_mm and pixels_at(s.middle_mm) == s.middle_pixels for s in stacks):
                    yield key

    def _found(
        self, scan: Scan, series: Series, routing: Routing, results: Results, redo: bool
    ) -> Found:
        version = series.version(scan.identity)
        files = Signature(scan.stamp, digest(*sorted(file.stamp for file in scan.files)))
        job, forward = "", tuple[str, ...]()
        if route := routing.route(scan, series.sender, series.called):
            self.routes[scan.identity], job = route, Job(scan, route.recipe, results.out).key
            forward = route.forward if scan.is_dicom else ()
        if not version:
            return Found(self._stack(scan), files, job, forward)
        made = [one for one in version.results if one.state == "done" and not one.replaced]
        rewritten = (one for one in made[-1:] if not one.files.is_of_same_files(files))
        asked = (one for one in made if one.job == job and (redo or series.asked - {"result"}))
        return Found(
            version.stack,
            files,
            job,
            forward,
            other_pixels=any(results.has_other_pixels(one.name, scan) for one in rewritten),
            needs_repair=any(results.needs_repair(one.name, one.export) for one in asked),
        )

    def _stack(self, scan: Scan) -> Stack:
        images = [scan.identity]
        if scan.is_dicom:
            images = [self.images[plane.file, plane.frame] for plane in scan.planes]
        origins = scan.geometry.origins_mm
        pixels = _pixels_at(scan, middle := origins[len(origins) // 2])
        fingerprint = digest(origins, pixels)
        return Stack(scan.identity, frozenset(images), fingerprint, scan.part, middle, pixels)


def _pixels_at(scan: Scan, origin_mm: Vector) -> str:
    """A hash of one slice's HU. If there is none to read, or it is blank, it is like no other's."""
    with suppress(InputError):
        if origin_mm in scan.geometry.origins_mm:
            z = scan.geometry.origins_mm.index(origin_mm)
            return hu_hash(*scan.read(range(z, z + 1))) or scan.identity
    return scan.identity
