"""NIfTI-1 and NIfTI-2 files, plain or gzipped. Each volume along a fourth axis is a scan."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import IO, Any

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError

from quietct.axes import AxisOrder
from quietct.dtypes import Doubles
from quietct.sources.files import is_inflated, read_exactly
from quietct.sources.findings import digest
from quietct.sources.formats.raw import OWN_MARK, RawFile, write_voxels
from quietct.sources.formats.volume_file import VolumeHeader, Voxels
from quietct.sources.geometry import RAS_TO_LPS, Geometry
from quietct.sources.hints import Hints
from quietct.sources.inflating import GZIP

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_PLACEMENT = (
    "pixdim", "xyzt_units", "qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x",
    "qoffset_y", "qoffset_z", "sform_code", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


class Nifti(RawFile):
    format, title = "nifti", "NIfTI"

    def parse(self, stream: IO[bytes]) -> None:
        """Extensions, whose claimed size nibabel would trust, are passed over."""
        second = read_exactly(stream, 4, 3) == b"n+2"
        kind: Any = nibabel.Nifti2Header if second else nibabel.Nifti1Header
        fields = kind(read_exactly(stream, 0, kind.sizeof_hdr), check=False)
        try:
            columns, rows, frames, *further = map(int, (*fields.get_data_shape(), 1, 1))
            slope, intercept = fields.get_slope_inter()
            self.header = VolumeHeader(
                (frames, rows, columns),
                fields.get_data_dtype(),
                affine_of(fields),
                prod(max(length, 0) for length in further),
                (1.0, 0.0) if slope is None else (slope, intercept),
                fields["descrip"].item().startswith(b"quietct"),
                placement=tuple((name, _plain(fields[name])) for name in _PLACEMENT),
            )
        except HeaderDataError as error:
            raise ValueError(error) from error
        # Some writers leave it at 0, which the standard reads as just past the header.
        self._offset = int(max(fields.get_data_offset(), fields.single_vox_offset))
        self._packing = GZIP if is_inflated(stream) else None
        self._fields = fields
        self._named_by_bytes = bool(fields["qform_code"] or fields["sform_code"])

    def locate_slices(self, hints: Hints) -> tuple[Geometry, AxisOrder]:
        if hints.axes == (0, 1, 2) and not self._named_by_bytes:
            # A result of quietct 0.1 is looking for its source, which it placed as nibabel does.
            affine = RAS_TO_LPS @ self._fields.get_base_affine()
            affine[:3] *= mm_per_unit(self._fields)
            self.header, self._named_by_bytes = replace(self.header, affine=affine), True
        return super().locate_slices(hints)

    def identity(self, content: str, geometry: Geometry, order: AxisOrder, part: int) -> str:
        """The bytes alone name a file that is read as it is stored, so its results keep theirs."""
        if self._named_by_bytes and order.axes == (0, 1, 2):
            return digest(content, part)
        return super().identity(content, geometry, order, part)

    def rewrite(self, path: Path, blocks: Iterable[Voxels]) -> None:
        with path.open("wb") as stream:
            write_voxels(stream, blocks, self._packing, read_exactly(self._data, 0, self._offset))

    @classmethod
    def write(cls, path: Path, header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        with path.open("wb") as stream:
            write_nifti(stream, header, blocks, gzipped=path.suffix.lower() == ".gz")


def write_nifti(
    stream: IO[bytes], header: VolumeHeader, blocks: Iterable[Voxels], gzipped: bool
) -> None:
    assert header.affine is not None
    fields = nibabel.Nifti1Header(endianness="<")
    fields.set_data_shape(header.shape[::-1])
    fields.set_data_dtype(header.dtype)
    fields.set_slope_inter(1, 0)
    fields.set_data_offset(fields.single_vox_offset)
    fields["descrip"] = OWN_MARK.encode() if header.own_output else b""
    for name, value in header.placement:
        fields[name] = value
    if not header.placement or not np.allclose(affine_of(fields), header.affine, atol=1e-3):
        affine = RAS_TO_LPS @ header.affine
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        # A qform cannot shear, so it would misplace the far slices at any tilt.
        square = np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)
        fields.set_xyzt_units("mm")
        fields.set_sform(affine, "scanner")
        fields.set_qform(affine, "scanner" if square else "unknown")
    before = fields.binaryblock.ljust(fields.single_vox_offset, b"\0")
    write_voxels(stream, blocks, GZIP if gzipped else None, before)


def affine_of(fields: Any) -> Doubles:
    """A nibabel header's affine, in millimetres and DICOM's coordinates."""
    fields = fields.copy()
    if fields["pixdim"][0] not in (-1, 1):
        # The standard reads 0 here as 1, and nibabel refuses it.
        fields["pixdim"][0] = 1
    affine: Doubles
    if fields["qform_code"] or fields["sform_code"]:
        affine = RAS_TO_LPS @ fields.get_best_affine()
    else:
        # With neither form, ITK takes the axes as the patient's own, from an origin of 0.
        affine = np.diag([*(float(step) or 1.0 for step in fields["pixdim"][1:4]), 1.0])
    affine[:3] *= mm_per_unit(fields)
    return affine


def mm_per_unit(fields: Any) -> float:
    return _MM_PER_UNIT.get(int(fields["xyzt_units"]) & 7, 1.0)


def _plain(value: Any) -> Any:
    return tuple(value.tolist()) if value.ndim else value.item()
