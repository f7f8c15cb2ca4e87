"""What the formats of whole volumes share: an array of voxels, and an affine that places it.

Arrays are in the order of their bytes, slowest axis first. A *frame* is one index of that axis. It
is a slice as a rule, but a volume may as well be stored sagittally or coronally.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import IO, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from quietct.axes import AxisOrder, axial_axis, spacing_of
from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.padding import find_padding
from quietct.slice_axis import find_slice_axis
from quietct.sources.files import Damaged, SourceFile
from quietct.sources.findings import OWN_OUTPUT, Cause, Series, SetAside, digest
from quietct.sources.formats.content import guess_calibration, is_in_hu, why_not_ct
from quietct.sources.formats.sidecar import why_declared_not_ct
from quietct.sources.formats.turning import Turned, in_blocks
from quietct.sources.geometry import Geometry, check_affine, orient
from quietct.sources.hints import Hints
from quietct.sources.limits import check_shape
from quietct.sources.scan import Plane, Scan, Storage, to_hu

Voxels = NDArray[Any]

_SAMPLED_FRAMES = 7
_NOISE_FRAMES = 32
_turning = threading.Lock()


@dataclass(frozen=True)
class VolumeHeader:
    """What a file says of its voxels.

    Attributes:
        shape: Of one volume, slowest axis first.
        affine: From a voxel's index, fastest axis first, to millimetres in DICOM's coordinates.
            None if the file gives no spacing.
        volumes: How many follow each other, along further axes such as time.
        rescale: The slope and intercept that take stored values to real ones.
        placement: The format's own fields for the affine, to be written again as they are.
        geometry: The place of each slice, in a file that gives more than an affine can.
    """

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    affine: Doubles | None
    volumes: int = 1
    rescale: tuple[float, float] = (1.0, 0.0)
    own_output: bool = False
    series: Series = field(default_factory=Series)
    placement: tuple[tuple[str, Any], ...] = ()
    geometry: Geometry | None = None


class VolumeFile(ABC):
    """An open file of volumes. A format fills in the abstract methods, and its class is a `Reader`.

    `files` are the one that was opened, then any others that hold its voxels.
    """

    format: ClassVar[str]
    # Whether the format counts its axes as (x, y, z) does, rather than as NumPy would.
    fastest_axis_first: ClassVar[bool] = True
    header: VolumeHeader
    files: tuple[SourceFile, ...]

    @classmethod
    @abstractmethod
    def open(cls, file: SourceFile) -> AbstractContextManager[Self]:
        """Read the header. Damage met while the file is open is raised with the file's name."""

    @abstractmethod
    def read(self, frames: range) -> Voxels:
        """The stored values of consecutive frames of one volume, counted through all volumes."""

    @abstractmethod
    def rewrite(self, path: Path, blocks: Iterable[Voxels]) -> None:
        """Write a file just like this one, with other stored values, given some frames at a time.

        The files that go with it keep their names, and go beside `path`.
        """

    @classmethod
    @abstractmethod
    def write(cls, path: Path, header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        """Write a new file of one volume, given some frames at a time."""

    def blocks(self, part: int) -> Iterator[Voxels]:
        """The stored values of one volume, some frames at a time."""
        shape = self.header.shape
        return map(self.read, in_blocks(range(part * shape[0], (part + 1) * shape[0]), shape))

    def check_whole(self) -> None:  # noqa: B027 (not every format can tell)
        """Raise Damaged if it is plain, without decoding them, that voxels are missing."""

    def content_digest(self) -> str:
        hashes = [file.digest() for file in self.files]
        return hashes[0] if len(hashes) == 1 else digest(*hashes)

    def identity(self, content: str, geometry: Geometry, order: AxisOrder, part: int) -> str:
        return digest(content, geometry.pixel_mm, geometry.orientation, geometry.origins_mm, part)

    @classmethod
    def survey(
        cls, file: SourceFile, stream: IO[bytes] | None, head: bytes, hints: Hints
    ) -> Sequence[Any]:
        with cls.open(file) as volume:
            return volume.scans(hints)

    @classmethod
    def read_slices(cls, scan: Scan, slices: range) -> Iterator[tuple[Floats, Mask]]:
        assert scan.storage
        order, count = scan.storage.order, len(scan.planes)
        for file, planes in groupby(scan.planes[slices.start : slices.stop], lambda p: p.file):
            frames = [plane.frame for plane in planes]
            first = min(frames)
            with cls.open(file) as volume:
                if order.axes[0]:
                    with _turning:
                        turned = _turned(cls, file, scan.part, order.axes)
                    stored = turned.read(range(first % count, first % count + len(frames)))
                else:
                    stored = volume.read(range(first, first + len(frames))).transpose(order.axes)
                for frame in frames:
                    hu = np.ascontiguousarray(to_hu(stored[frame - first], volume.header.rescale))
                    if stored.dtype.kind == "f" and not np.isfinite(hu).all():
                        raise Damaged(
                            "holds NaN or infinite values, or lacks some; "
                            "fill them in, with -1024 say"
                        )
                    yield hu, find_padding(hu)

    def scans(self, hints: Hints) -> list[Scan]:
        """A scan for each volume that is CT or is asked for anyway. Raises SetAside if none is."""
        header = self.header
        self.check(hints)
        is_asked_for = hints.named or hints.all_volumes
        calibrations, reason = {}, None if is_asked_for else why_declared_not_ct(self.files[0])
        for part in () if reason else range(header.volumes):
            sample = self.sample(part)
            if is_asked_for or not (reason := why_not_ct(sample)):
                calibrations[part] = None if is_in_hu(sample) else guess_calibration(sample)
        if not calibrations:
            raise SetAside(f"{reason}; name it, or give --all-volumes, to take it", Cause.VOLUME)
        geometry, order = self.locate_slices(hints)
        count, content = geometry.shape[0], self.content_digest()
        check_shape(header.volumes * count, geometry.rows, geometry.columns)
        rescale = None if header.dtype.kind == "f" else header.rescale
        identities = [
            self.identity(content, geometry, order, part) if part in calibrations else ""
            for part in range(header.volumes)
        ]
        several = tuple(identities) if header.volumes > 1 else ()
        return [
            Scan(
                identities[part],
                self.format,
                header.series,
                geometry,
                tuple(
                    Plane(self.files[0], part * count + k, rescale)
                    for k in range(count)[:: order.step]
                ),
                part,
                calibration=calibration,
                storage=Storage(order, several, self.files[1:], header.placement),
            )
            for part, calibration in calibrations.items()
        ]

    def check(self, hints: Hints) -> None:
        """What can be refused before a voxel is read."""
        header = self.header
        frames, *sides = header.shape
        # Whichever axis proves to hold the slices, the two shortest must be fit for a slice.
        longest = max(header.shape) if min(header.shape) > 1 else frames
        sides = sorted(header.shape)[:2] if longest != frames else sides
        check_shape(header.volumes * longest, *sides)
        if header.dtype.kind not in "iuf":
            raise SetAside("not CT: its voxels are colours or complex numbers", Cause.VOLUME)
        if header.own_output and not hints.named:
            raise SetAside(OWN_OUTPUT, Cause.OWN_OUTPUT)
        self.check_whole()

    def sample(self, part: int) -> Floats:
        """Enough frames of one volume to tell what kind of image it is."""
        count = self.header.shape[0]

        def frame(k: int) -> Floats:
            return self._real(range(part * count + k, part * count + k + 1))

        first = frame(0)
        # A compressed file is slow to read further, and the air of a CT shows in any frame.
        if is_in_hu(first) and not why_not_ct(first):
            return first
        spread = np.unique(np.linspace(0, count, _SAMPLED_FRAMES + 2)[1:-1].astype(int))
        sample = np.concatenate([frame(k) for k in spread])
        others = map(frame, range(count))
        return sample if np.ptp(sample) else next(filter(np.ptp, others), sample)

    def locate_slices(self, hints: Hints) -> tuple[Geometry, AxisOrder]:
        header = self.header
        if header.geometry:
            return header.geometry, AxisOrder()
        affine = hints.affine() if header.affine is None else header.affine
        check_affine(affine)
        if hints.axes:
            return orient(affine, header.shape, AxisOrder(hints.axes))
        if hints.slice_axis is not None:
            axis = 2 - hints.slice_axis if self.fastest_axis_first else hints.slice_axis
        else:
            try:
                axis = find_slice_axis(
                    header.shape, spacing_of(affine), self._middle, axial_axis(affine)
                )
            except InputError as error:
                raise Damaged(str(error)) from error
        return orient(affine, header.shape, AxisOrder.of_affine(axis, affine))

    def _middle(self) -> Floats:
        frames, rows, columns = self.header.shape
        taken = min(frames, _NOISE_FRAMES, max(4, 2**24 // (rows * columns)))
        return self._real(range((frames - taken) // 2, (frames + taken) // 2))

    def _real(self, frames: range) -> Floats:
        """Real values to judge by. Those that are not finite are refused when a scan is read."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = to_hu(self.read(frames), self.header.rescale)
        return np.nan_to_num(values, copy=False, posinf=0, neginf=0)


@lru_cache(maxsize=2)
def _turned(
    kind: type[VolumeFile], file: SourceFile, part: int, axes: tuple[int, int, int]
) -> Turned:
    """Any one slice of such a file is spread over all of it, so it is read once for all slabs."""
    with kind.open(file) as volume:
        return Turned(volume.blocks(part), axes)
