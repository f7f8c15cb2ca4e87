"""NRRD, as 3D Slicer and ITK write it: one `.nrrd` file, or an `.nhdr` header beside its voxels."""

import re
from collections.abc import Iterable
from itertools import takewhile
from math import prod
from pathlib import Path
from typing import IO, Any

import nrrd
import numpy as np
from nrrd.errors import NRRDError

from quietct.dtypes import Doubles
from quietct.sources.files import Damaged, read_exactly
from quietct.sources.findings import Cause, SetAside
from quietct.sources.formats.raw import OWN_MARK, RawFile, header_lines, write_voxels
from quietct.sources.formats.units import mm_per
from quietct.sources.formats.volume_file import VolumeHeader, Voxels
from quietct.sources.inflating import GZIP
from quietct.sources.limits import MAX_HEADER_BYTES, check_bytes

_BYTES = {"char": 1, "short": 2, "longlong": 8, "long long": 8, "int": 4}
_TO_LPS = {
    "right-anterior-superior": (-1, -1, 1), "ras": (-1, -1, 1),
    "left-anterior-superior": (1, -1, 1), "las": (1, -1, 1),
}  # fmt: skip
_SPATIAL_KINDS = {"domain", "space", "none", "???"}


class Nrrd(RawFile):
    format, title = "nrrd", "NRRD"

    def parse(self, stream: IO[bytes]) -> None:
        lines = list(takewhile(bytes.strip, header_lines(stream)))
        self._offset = stream.tell()
        self._text = read_exactly(stream, 0, self._offset)
        try:
            parsed = nrrd.read_header([line.decode(errors="surrogateescape") for line in lines])
        except NRRDError as error:
            raise ValueError(error) from error
        # Most names may be spelled with or without their spaces.
        fields: dict[str, Any] = {key.replace(" ", ""): value for key, value in parsed.items()}
        self.header = _header(fields)
        if "datafile" in fields:
            self._detach(fields["datafile"])
        encoding, skipped = fields["encoding"].lower(), fields.get("byteskip", 0)
        if encoding not in ("raw", "gz", "gzip") or fields.get("lineskip"):
            raise Damaged(f"is encoded as {encoding}, or skips lines; save it as raw or gzip")
        if encoding != "raw":
            self._inflate(GZIP)
        elif skipped < 0:
            skipped = self.files[-1].size - self._offset - self._data_bytes
        check_bytes("a header", skipped, MAX_HEADER_BYTES)
        self._start, self._offset = self._offset, self._offset + max(skipped, 0)

    def rewrite(self, path: Path, blocks: Iterable[Voxels]) -> None:
        data = path.parent / self._data_name if self.files[1:] else path
        skipped = read_exactly(self._data, self._start, self._offset - self._start)
        data.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self._text)
        with data.open("ab") as stream:
            write_voxels(stream, blocks, self._packing, skipped)

    @classmethod
    def write(cls, path: Path, header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        assert header.affine is not None
        data = path.with_suffix(".raw.gz") if path.suffix.lower() == ".nhdr" else path
        fields = {
            "type": "float" if header.dtype.kind == "f" else header.dtype.name,
            "dimension": 3,
            "space": "left-posterior-superior",
            "sizes": nrrd.format_number_list(np.array(header.shape[::-1])),
            "space directions": nrrd.format_matrix(header.affine[:3, :3].T),
            "kinds": "domain domain domain",
            "endian": "little",
            "encoding": "gzip",
            "space origin": nrrd.format_vector(header.affine[:3, 3]),
            **({"content": OWN_MARK} if header.own_output else {}),
            **({} if data == path else {"data file": data.name}),
        }
        lines = "".join(f"{key}: {value}\n" for key, value in fields.items())
        path.write_bytes(f"NRRD0004\n{lines}\n".encode(errors="surrogateescape"))
        with data.open("ab") as stream:
            write_voxels(stream, blocks, GZIP)


def _header(fields: dict[str, Any]) -> VolumeHeader:
    sizes = fields["sizes"].tolist()
    kinds = fields.get("kinds", ["domain"] * len(sizes))
    directions = fields.get("spacedirections", np.zeros((len(sizes), 3)))
    in_space = [
        kind.lower() in _SPATIAL_KINDS and np.isfinite(direction).all()
        for kind, direction in zip(kinds, directions, strict=True)
    ]
    axes = np.flatnonzero(in_space)[:3]
    if len(axes) < 2 or prod(sizes[: axes[-1] + 1]) > prod(sizes[axis] for axis in axes):
        reason = "each voxel has several values: colours, vectors, layers of labels or a sequence"
        raise SetAside(reason, Cause.VOLUME)
    columns, rows, frames = [*(sizes[axis] for axis in axes), 1][:3]
    return VolumeHeader(
        (frames, rows, columns),
        _dtype(fields["type"].lower(), fields.get("endian")),
        _affine(fields, axes),
        prod(max(length, 0) for length in sizes[axes[-1] + 1 :]),
        own_output=fields.get("content", "").startswith("quietct"),
    )


def _dtype(name: str, endian: str | None) -> np.dtype[Any]:
    """From any of C's names for a type."""
    if name in ("float", "double"):
        code = "f4" if name == "float" else "f8"
    else:
        bits = re.search(r"\d+", name)
        size = int(bits[0]) // 8 if bits else [n for word, n in _BYTES.items() if word in name][0]  # noqa: RUF015 (an IndexError is reported as damage)
        code = f"{'u' if name.startswith('u') else 'i'}{size}"
    return np.dtype((">" if endian == "big" else "<") + code)


def _affine(fields: dict[str, Any], axes: Voxels) -> Doubles | None:
    affine = np.eye(4)
    if "spacedirections" in fields:
        steps = fields["spacedirections"][axes, :3]
        affine[: steps.shape[1], : len(axes)] = steps.T
        if len(axes) == 2:
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
        origin = fields.get("spaceorigin", np.zeros(3))[:3]
        affine[: len(origin), 3] = origin
        for row, unit in enumerate(fields.get("spaceunits", [])[:3]):
            affine[row] *= mm_per(unit)
        space = fields.get("space", "").lower().removesuffix("-time").removesuffix("t")
        return np.diag([*_TO_LPS.get(space, (1, 1, 1)), 1]) @ affine
    if "spacings" not in fields:
        return None
    units = fields.get("units", [""] * len(fields["spacings"]))
    for column, axis in enumerate(axes):
        affine[column, column] = fields["spacings"][axis] * mm_per(units[axis])
    return affine
