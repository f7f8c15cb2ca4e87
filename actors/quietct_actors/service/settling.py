"""Looking at a series' files once they are quiet, to tell the policy what they hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from quietct.engine.job import Job
from quietct.sources.dicom.header import Header, Slice
from quietct.sources.dicom.pixels import pixel_digest
from quietct.sources.dicom.stacking import stack_series
from quietct.sources.files import SourceChanged, SourceFile, common_source, stamp_now
from quietct.sources.findings import Failed, digest
from quietct.sources.scan import Scan
from quietct_actors.service.engine_link import Results, failure_key
from quietct_actors.service.likeness import Picture, pixels_at
from quietct_actors.service.reading import Content
from quietct_actors.service.rules import Route, Routing
from quietct_actors.service.state.events import Found, Settled
from quietct_actors.service.state.series import Series, Signature, Stack

_IMAGE_DIGITS = 10


def image_hash(instance_uid: str) -> str:
    return digest(instance_uid)[:_IMAGE_DIGITS]


@dataclass
class Stacked:
    """A series as its files now have it. `slices` are those of DICOM, by file and frame."""

    files: list[SourceFile]
    scans: list[Scan]
    failed: list[Failed]
    slices: dict[tuple[SourceFile, int], Slice]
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
        return cls(
            files,
            [one for one in found if isinstance(one, Scan)],
            # A failure with no series beside scans is a bad copy of a slice that has a good one.
            [one for one in found if isinstance(one, Failed) and (one.series or not headers)],
            {(one.file, one.frame): one for header in headers for one in header.slices},
        )

    def settled(self, series: Series, routing: Routing, results: Results, redo: bool) -> Settled:
        """This also fills in `routes`."""
        instances = {image_hash(one.instance_uid) for one in self.slices.values()}
        return Settled(
            series.turn,
            tuple(self._found(scan, series, routing, results, redo) for scan in self.scans),
            tuple(map(failure_key, self.failed)),
            has_gap=self.lies_by_a_broken_file or any(one.geometry.gaps for one in self.scans),
            lacks_images=self.lies_by_a_broken_file or not series.missed <= instances,
            place=digest(common_source(self.files)) if self.files else "",
            backfill=redo,
            scattered=series.scattered,
        )

    def slices_of(self, scan: Scan) -> list[Slice]:
        return [self.slices[plane.file, plane.frame] for plane in scan.planes if scan.is_dicom]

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
        slices, origins = self.slices_of(scan), scan.geometry.origins_mm
        images = {digest(one.instance_uid, one.origin_mm)[:_IMAGE_DIGITS] for one in slices}
        pixels = pixels_at(scan, middle := origins[len(origins) // 2])
        noise = Picture(slices[len(slices) // 2]).noise() if slices else None
        names = scan.identity, frozenset(images or [scan.identity]), digest(origins, pixels)
        return Stack(*names, scan.part, middle, pixels, noise)
