"""A finished result, for reading."""

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from upath import UPath

from quietct.dtypes import Floats, Mask
from quietct.errors import InputError
from quietct.methods.method import Model
from quietct.outputs.manifest import Manifest, read_attribute, read_shard_record, stored_name
from quietct.outputs.model_file import load_model
from quietct.quality.slices import SliceMeasures
from quietct.storage import for_zarr, locate
from quietct.volume import Layout, as_slice

if TYPE_CHECKING:
    import zarr


class Result:
    """A `NAME.ome.zarr`, as a volume. An unfinished one cannot be opened."""

    def __init__(self, path: str | PathLike[str] | UPath) -> None:
        self.path = locate(path)
        manifest = read_attribute(self.path, Manifest)
        if manifest is None:
            raise InputError(f"{path} is no finished result: `quietct denoise` makes or ends it")
        self.manifest = manifest

    @cached_property
    def name(self) -> str:
        """What the result is known by in OUT's records and in its exports, wherever it now lies."""
        name = stored_name(self.path)
        if name is None:
            raise self._damage()
        return name

    @property
    def layout(self) -> Layout:
        return self.manifest.geometry.layout

    def read(self, slices: range) -> tuple[Floats, Mask]:
        """The HU of consecutive slices. Padding has its source's value, and is not marked."""
        chosen = as_slice(slices, self.layout.shape[0])
        try:
            hu = np.asarray(self._array[chosen], np.float32)
        except ValueError as error:
            raise self._damage() from error
        if np.isnan(hu[:, 0, 0]).any():
            raise self._damage()
        return hu, np.zeros(hu.shape, np.bool_)

    def model(self) -> Model[Any]:
        return load_model(self.path)

    def measures(self) -> list[SliceMeasures]:
        """What was measured on each slice as it was denoised."""
        measures = []
        for shard in range(self.manifest.shards):
            record = read_shard_record(self.path, shard)
            if record is None:
                raise self._damage()
            measures += record.measures
        return measures

    @cached_property
    def _array(self) -> zarr.Array[Any]:
        import zarr

        return zarr.open_array(for_zarr(self.path / "0"), mode="r", zarr_format=3)

    def _damage(self) -> InputError:
        return InputError(
            f"{self.path} is damaged: run `quietct status --verify`, then `quietct denoise` again"
        )
