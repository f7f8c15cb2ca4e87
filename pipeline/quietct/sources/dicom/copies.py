"""Images that came more than once: true copies, damaged copies and conflicts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from quietct.errors import InputError
from quietct.sources.dicom.header import Slice
from quietct.sources.dicom.phases import Placed, Stack, by_position
from quietct.sources.files import SourceFile
from quietct.sources.findings import Failed

# Hashes a slice's pixels: decoded, or as they are stored, which is far quicker.
PixelDigest = Callable[[Slice, bool], str]


@dataclass
class Sifted:
    """A stack without its copies.

    `faults` fail the scan that gets their slice. `spare` are bad copies that a good one replaces.
    """

    stack: Stack = field(default_factory=list)
    copies: dict[Slice, list[SourceFile]] = field(default_factory=dict)
    faults: dict[Slice, str] = field(default_factory=dict)
    spare: list[Failed] = field(default_factory=list)


def sift_copies(
    stack: Stack, damage: Mapping[SourceFile, str], pixel_digest: PixelDigest
) -> Sifted:
    sifted = Sifted()
    for place in by_position(stack):
        if len(place) == 1 and not damage:
            sifted.stack += place
            continue
        alike: dict[object, Stack] = {}
        for placed in place:
            alike.setdefault(_labels(placed), []).append(placed)
        for candidates in alike.values():
            _sift(candidates, damage, pixel_digest, sifted)
    return sifted


def _labels(placed: Placed) -> object:
    """What copies have in common. An export may have given each a UID of its own."""
    one = placed.slice
    return one.acquisition, one.temporal, one.time, one.series.kernel, placed.centre_mm


def _storage(one: Slice) -> object:
    return one.stored.encoding, one.rescale, sum(length for _, length in one.stored.spans)


def _sift(
    candidates: Stack,
    damage: Mapping[SourceFile, str],
    pixel_digest: PixelDigest,
    sifted: Sifted,
) -> None:
    by_pixels: dict[str, Slice] = {}
    by_uid: dict[tuple[str, int], Slice] = {}
    unread: list[tuple[Placed, str]] = []
    decoded = len({_storage(placed.slice) for placed in candidates}) > 1
    for placed in candidates:
        one = placed.slice
        try:
            if one.file in damage:
                raise InputError(f"{one.file}: {damage[one.file]}")
            pixels = pixel_digest(one, decoded) if len(candidates) > 1 else ""
        except InputError as error:
            unread.append((placed, str(error)))
            continue
        original = by_pixels.setdefault(pixels, one)
        namesake = by_uid.setdefault((one.instance_uid, one.frame), original)
        if one.instance_uid and namesake is not original:
            sifted.faults[namesake] = (
                f"{namesake.file} and {one.file} conflict: they have the same SOP Instance UID "
                "and different pixels; remove the wrong one"
            )
        elif original is one:
            sifted.stack.append(placed)
        else:
            sifted.copies.setdefault(original, []).append(one.file)
    for placed, fault in unread:
        one = placed.slice
        if good := by_uid.get((one.instance_uid, one.frame)):
            sifted.spare.append(Failed(str(one.file), f"{fault} (its copy {good.file} is used)"))
        else:
            sifted.stack.append(placed)
            sifted.faults[one] = fault
