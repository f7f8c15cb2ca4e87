"""From the headers of one series to its scans. The order of the headers makes no difference."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from quietct.sources.dicom.copies import PixelDigest, Sifted, sift_copies
from quietct.sources.dicom.header import Header, Slice
from quietct.sources.dicom.phases import Placed, Stack, by_position, split_phases
from quietct.sources.dicom.plausibility import judge_values
from quietct.sources.dicom.triage import names_bolus_tracking
from quietct.sources.files import Damaged, SourceFile, common_source, set_aside
from quietct.sources.findings import Failed, Skipped, digest
from quietct.sources.geometry import Geometry, axes_of
from quietct.sources.limits import check_shape
from quietct.sources.scan import Plane, Scan

# A twentieth of a degree, and a pixel's drift across a thousand.
COSINE_TOLERANCE = 1e-3
SPACING_TOLERANCE = 1e-3
_FEWEST_TRACKING_IMAGES = 3
_SCOUT = "a lone image in another plane or matrix than its series: a scout or reference"
_TRACKING = "bolus tracking: one place, watched over time"


def stack_series(
    headers: Sequence[Header], pixel_digest: PixelDigest
) -> Iterator[Scan | Skipped | Failed]:
    """Sort headers that share a `key` into scans.

    `pixel_digest` is called only for images that repeat a position and may be copies. One slice of
    each scan is read, to see that its values can be HU.
    """
    headers = sorted(set(headers), key=lambda header: str(header.file))
    unplaced = [header for header in headers if header.damage and not header.slices]
    if unplaced:
        # There is no telling which of the series' scans lacks these slices.
        faults = [f"{header.file}: {header.damage}" for header in unplaced]
        yield _failed([header.file for header in headers], faults, headers[0])
        return
    damage = {header.file: header.damage for header in headers if header.damage}
    groups = _by_geometry([one for header in headers for one in header.slices])
    sifted = [sift_copies(_placed(group), damage, pixel_digest) for group in groups]
    sifted.sort(key=_largest_first)
    yield from (set_aside([one.file], one.frames_aside) for one in headers if one.frames_aside)
    part = 0
    for group in sifted:
        yield from group.spare
        if _is_scout(group, sifted[0]):
            yield set_aside([group.stack[0].slice.file], _SCOUT)
            continue
        rest = group.stack
        if watching := dict.fromkeys(_tracking(rest)):
            yield set_aside([placed.slice.file for placed in watching], _TRACKING)
            rest = [placed for placed in rest if placed not in watching]
        phases = split_phases(rest) if rest else []
        for stack in (piece for phase in phases for piece in _split_shifts(phase)):
            slices = [placed.slice for placed in stack]
            faults = [group.faults[one] for one in slices if one in group.faults] or _faults(stack)
            middle = slices[len(slices) // 2]
            plane = Plane(middle.file, middle.frame, middle.rescale, middle.stored)
            implausible, calibration = (None, None) if faults else judge_values(plane)
            if faults or implausible:
                yield _failed([one.file for one in slices], faults or [str(implausible)], slices[0])
            else:
                scan = _scan(headers[0].key, slices, part, group, len(phases))
                yield replace(scan, calibration=calibration)
            part += 1


def _failed(files: list[SourceFile], faults: list[str], first: Header | Slice) -> Failed:
    fault, *others = dict.fromkeys(faults)
    more = f" (and {len(others)} more)" if others else ""
    return Failed(common_source(files), fault + more, first.series)


def _by_geometry(slices: list[Slice]) -> list[list[Slice]]:
    exact: dict[tuple[float, ...], list[Slice]] = {}
    for one in slices:
        exact.setdefault((*_matrix(one), *one.pixel_mm, *one.orientation), []).append(one)
    # The commonest values come first, and speak for the ones that jitter about them.
    groups: list[list[Slice]] = []
    for _, alike in sorted(exact.items(), key=lambda item: (-len(item[1]), item[0])):
        for group in groups:
            if _same_plane(group[0], alike[0]) and _same_spacing(group[0], alike[0]):
                group.extend(alike)
                break
        else:
            groups.append(alike)
    return groups


def _largest_first(group: Sifted) -> tuple[float, ...]:
    first = group.stack[0].slice
    return -len(group.stack), *_matrix(first), *first.pixel_mm, *first.orientation


def _matrix(one: Slice) -> tuple[int, int]:
    return one.stored.encoding.rows, one.stored.encoding.columns


def _same_plane(a: Slice, b: Slice) -> bool:
    cosines = zip(a.orientation, b.orientation, strict=True)
    return _matrix(a) == _matrix(b) and all(abs(x - y) <= COSINE_TOLERANCE for x, y in cosines)


def _same_spacing(a: Slice, b: Slice) -> bool:
    spacings = zip(a.pixel_mm, b.pixel_mm, strict=True)
    return all(abs(x - y) <= SPACING_TOLERANCE * x for x, y in spacings)


def _placed(group: list[Slice]) -> Stack:
    local = np.array([one.origin_mm for one in group]) @ axes_of(group[0].orientation).T
    stack = [
        Placed(z, (round(x), round(y)), one)
        for (x, y, z), one in zip(local.tolist(), group, strict=True)
    ]
    return sorted(stack, key=lambda p: (p.at_mm, p.slice.instance_uid, p.slice.frame))


def _is_scout(group: Sifted, main: Sifted) -> bool:
    lone = len(group.stack) == 1 < len(main.stack) and not group.faults
    return lone and not _same_plane(group.stack[0].slice, main.stack[0].slice)


def _tracking(stack: Stack) -> Stack:
    """The images that watch one place for contrast to arrive: all, none, or some beside a scan."""
    places = by_position(stack)
    depths = sorted(map(len, places))
    if names_bolus_tracking(stack[0].slice.series.description) and (
        len(places) == 1 or depths[0] >= _FEWEST_TRACKING_IMAGES
    ):
        return stack
    busiest = max(places, key=len)
    kernels = {placed.slice.series.kernel for placed in busiest}
    if len(places) == 1:
        return stack if len(stack) >= _FEWEST_TRACKING_IMAGES * len(kernels) else []
    if depths[-1] - depths[-2] < _FEWEST_TRACKING_IMAGES:
        return []
    elsewhere = {p.slice.acquisition for place in places if place is not busiest for p in place}
    return [placed for placed in busiest if placed.slice.acquisition not in elsewhere]


def _split_shifts(stack: Stack) -> list[Stack]:
    """Part a stack where its field of view jumps sideways. A tilt shifts it steadily."""
    first = stack[0].slice
    origins = np.array([placed.slice.origin_mm for placed in stack])
    steps = np.diff(origins, axis=0) @ axes_of(first.orientation).T
    if len(stack) < 4 or len(by_position(stack)) < len(stack):
        return [stack]
    shear = np.median(steps[:, :2] / steps[:, 2:], axis=0)
    jumps = np.abs(steps[:, :2] - shear * steps[:, 2:]).max(axis=1)
    # Rounded positions blur the shear, and a gap multiplies that.
    allowed = max(*first.pixel_mm, 0.25) * np.maximum(1, steps[:, 2] / np.median(steps[:, 2]) / 4)
    edges = [0, *(np.flatnonzero(jumps > allowed) + 1).tolist(), len(stack)]
    return [stack[start:stop] for start, stop in pairwise(edges)]


def _faults(stack: Stack) -> list[str]:
    try:
        check_shape(len(stack), *_matrix(stack[0].slice))
    except Damaged as error:
        return [f"the series {error}"]
    return [
        f"{place[0].slice.file} and {place[1].slice.file} are different images at the same "
        f"position ({place[0].at_mm:g} mm), and no header tells them apart; remove one"
        for place in by_position(stack)
        if len(place) > 1
    ]


def _scan(key: str, slices: list[Slice], part: int, group: Sifted, phases: int) -> Scan:
    orientation, pixel_mm = Counter((s.orientation, s.pixel_mm) for s in slices).most_common(1)[0][
        0
    ]
    thicknesses = tuple(one.thickness_mm for one in slices if one.thickness_mm)
    geometry = Geometry(
        *_matrix(slices[0]),
        pixel_mm,
        orientation,
        tuple(one.origin_mm for one in slices),
        thicknesses if len(thicknesses) == len(slices) else None,
    )
    # With no UID to tell two images apart, only their bytes can.
    instances = tuple((one.instance_uid or one.file.digest(), one.frame) for one in slices)
    copies = sum(len(group.copies.get(one, ())) for one in slices) if group.copies else 0
    burned_in = frozenset(z for z, one in enumerate(slices) if one.burned_in)
    many_frames = any(one.frame for one in slices)
    reused = len(set(instances)) < len(slices)
    notes = {
        f"one of {phases} phases or passes in its series": phases > 1,
        f"duplicate images left out: {copies}": copies,
        "a conflict: different slices share a SOP Instance UID, and all are kept": reused,
        "the rescale differs between slices": len({one.rescale for one in slices}) > 1,
        "the kernel differs between slices": len({one.series.kernel for one in slices}) > 1,
        "it has been through lossy compression": any(one.lossy for one in slices),
        f"monoenergetic, at {slices[0].kev or 0:g} keV": slices[0].kev,
        "it has burned-in text": burned_in,
    }
    # Slices share their equal values, which halves a scan's size in memory and in a pickle.
    encodings = {one.stored.encoding: one.stored.encoding for one in slices}
    rescales = {one.rescale: one.rescale for one in slices}
    planes = tuple(
        Plane(
            one.file,
            one.frame,
            rescales[one.rescale],
            one.stored._replace(encoding=encodings[one.stored.encoding]),
        )
        for one in slices
    )
    return Scan(
        digest(key, instances, geometry.shape, pixel_mm, orientation, geometry.origins_mm),
        "dicom",
        slices[len(slices) // 2].series,
        geometry,
        planes,
        part,
        tuple(note for note, holds in notes.items() if holds),
        burned_in,
        copies=tuple(
            dict.fromkeys((one.file, file) for one in slices for file in group.copies.get(one, ()))
        ),
        positions_assumed=slices[0].position_assumed,
        image_numbers=tuple(
            one.frame + 1 if many_frames else int(one.instance_number) for one in slices
        ),
    )
