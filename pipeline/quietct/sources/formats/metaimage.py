"""MetaImage: one `.mha` file, or an `.mhd` header with its voxels in a file beside it.

The header is lines of `Key = value`. ITK, which defines the format, reads only whole files from a
local disk, so a slab of a scan in a zip or a bucket is read here, and the tests compare the two.
"""

import os
import re
import shutil
from collections.abc import Iterable
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from quietct.sources.files import Damaged, SourceFile, read_exactly
from quietct.sources.findings import Cause, SetAside
from quietct.sources.formats.raw import OWN_MARK, ZLIB, RawFile, header_lines, write_voxels
from quietct.sources.formats.volume_file import VolumeHeader, Voxels

_TYPES = {
    "MET_CHAR": "i1", "MET_UCHAR": "u1", "MET_SHORT": "i2", "MET_USHORT": "u2", "MET_INT": "i4",
    "MET_UINT": "u4", "MET_LONG": "i4", "MET_ULONG": "u4", "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8", "MET_FLOAT": "f4", "MET_DOUBLE": "f8",
}  # fmt: skip


class MetaImage(RawFile):
    format, title = "metaimage", "MetaImage"

    def parse(self, stream: IO[bytes]) -> None:
        self._text, fields = b"", {}
        for line in header_lines(stream):
            self._text += line
            key, _, value = os.fsdecode(line).lstrip("\ufeff").partition("=")
            fields[key.strip()] = value.strip()
            if "ElementDataFile" in fields:
                break
        if fields.get("ObjectType", "Image") != "Image":
            raise SetAside(f"a MetaIO {fields['ObjectType']}, not an image")
        self.header = _header(fields)
        self._offset = stream.tell()
        if fields["ElementDataFile"].upper() != "LOCAL":
            self._detach(fields["ElementDataFile"])
        skipped = int(fields.get("HeaderSize", 0))
        self._start = self._offset
        self._offset = self.files[-1].size - self._data_bytes if skipped < 0 else skipped
        self._offset = max(self._offset, self._start)
        self._skipped = read_exactly(
            self._data, self._start, min(self._offset - self._start, 2**27)
        )
        self._packed_end = self._offset + int(fields.get("CompressedDataSize", -self._offset))
        if _is_true(fields.get("CompressedData")):
            self._inflate(ZLIB)

    def rewrite(self, path: Path, blocks: Iterable[Voxels]) -> None:
        data = path.parent / self._data_name if self.files[1:] else path
        _write(path, data, self._text, self._skipped, blocks, self._packing)

    @classmethod
    def write(cls, path: Path, header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        assert header.affine is not None
        data = path.with_suffix(".raw") if path.suffix.lower() == ".mhd" else path
        spacing = np.linalg.norm(header.affine[:3, :3], axis=0)
        fields = {
            "ObjectType": "Image",
            "NDims": 3,
            **({"Comment": OWN_MARK} if header.own_output else {}),
            "BinaryData": True,
            "BinaryDataByteOrderMSB": False,
            "CompressedData": False,
            "TransformMatrix": _listed((header.affine[:3, :3] / spacing).T),
            "Offset": _listed(header.affine[:3, 3]),
            "ElementSpacing": _listed(spacing),
            "DimSize": _listed(np.array(header.shape[::-1])),
            "ElementType": next(name for name, code in _TYPES.items() if code == header.dtype),
            "ElementDataFile": "LOCAL" if data == path else data.name,
        }
        text = "".join(f"{key} = {value}\n" for key, value in fields.items())
        _write(path, data, os.fsencode(text), b"", blocks, None)

    def _seems_whole(self, file: SourceFile, size: int) -> bool:
        return self._packed_end == file.size


def _header(fields: dict[str, str]) -> VolumeHeader:
    def numbers(*keys: str) -> list[float]:
        """Each field has older names. Some exporters write the decimal comma of their locale."""
        text = next((fields[key] for key in keys if key in fields), "")
        return [float(word) for word in text.replace(",", ".").split()]

    if int(fields.get("ElementNumberOfChannels", 1)) > 1:
        raise SetAside("not CT: its voxels are colours or vectors", Cause.VOLUME)
    if not _is_true(fields.get("BinaryData", "True")):
        raise Damaged("holds its voxels as text; save it again as binary")
    sizes = [int(word) for word in fields["DimSize"].split()]
    count, spatial = len(sizes), min(len(sizes), 3)
    matrix = numbers("TransformMatrix", "Orientation", "Rotation") or np.eye(count)
    spacing = numbers("ElementSpacing", "ElementSize") or np.ones(count)
    affine = np.eye(4)
    steps = np.reshape(matrix, (count, count)).T * np.array(spacing)[:count]
    affine[:spatial, :spatial] = steps[:spatial, :spatial]
    affine[:spatial, 3] = (numbers("Offset", "Position", "Origin") or [0] * count)[:spatial]
    big = _is_true(fields.get("BinaryDataByteOrderMSB", fields.get("ElementByteOrderMSB")))
    columns, rows, frames, *further = *sizes, 1, 1
    return VolumeHeader(
        (frames, rows, columns),
        np.dtype("<>"[big] + _TYPES[fields["ElementType"]]),
        affine,
        prod(max(length, 0) for length in further),
        own_output=fields.get("Comment", "").startswith("quietct"),
    )


def _write(
    path: Path, data: Path, text: bytes, skipped: bytes, blocks: Iterable[Voxels], pack: int | None
) -> None:
    """The header gives the size of the compressed voxels, so those are made first."""
    data.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile() as packed:
        if pack:
            write_voxels(packed, blocks, pack)
            text = re.sub(rb"(CompressedDataSize\s*=\s*)\d+", rb"\g<1>%d" % packed.tell(), text)
            packed.seek(0)
        path.write_bytes(text)
        with data.open("ab") as stream:
            stream.write(skipped)
            shutil.copyfileobj(packed, stream)
            write_voxels(stream, () if pack else blocks, None)


def _is_true(value: str | None) -> bool:
    return (value or "")[:1] in ("T", "t", "1")


def _listed(values: Voxels) -> str:
    return " ".join(map(str, values.ravel().tolist()))
