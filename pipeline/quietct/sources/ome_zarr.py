"""OME-Zarr volumes (0.4 and 0.5) as scans, at full resolution."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import zarr
from pydantic import TypeAdapter

from quietct.dtypes import Doubles, Floats, Mask
from quietct.errors import InputError
from quietct.padding import find_padding
from quietct.sources.files import Damaged, SourceFile, stamp_now
from quietct.sources.findings import OWN_OUTPUT, Series, SetAside, digest
from quietct.sources.geometry import Geometry
from quietct.sources.limits import MAX_CHUNK_BYTES, check_bytes, check_shape
from quietct.sources.scan import Plane, Scan, finite
from quietct.storage import for_zarr, locate

_MM_PER_UNIT = {"nanometer": 1e-6, "micrometer": 1e-3, "centimeter": 10.0, "meter": 1000.0}
# RFC-4 names an axis by where it runs to.
_TOWARDS = {
    "left": (1, 0, 0), "right": (-1, 0, 0), "posterior": (0, 1, 0), "anterior": (0, -1, 0),
    "superior": (0, 0, 1), "inferior": (0, 0, -1),
}  # fmt: skip
_USUALLY_TOWARDS = {"x": "left", "y": "posterior", "z": "superior"}


def read_scans(url: str, named: bool) -> list[Scan]:
    """The scans in a store: one for each time and channel."""
    try:
        attributes, multiscale, array = _open(url)
        own = attributes.get("quietct")
        if own and not named:
            raise SetAside(OWN_OUTPUT)
        if array.dtype.kind not in "iuf" or (array.dtype.kind == "u" and not named):
            raise SetAside(f"its values are {array.dtype}, so it is a mask or not in HU")
        spatial = min(3, sum(axis.get("type", "space") == "space" for axis in multiscale["axes"]))
        count, rows, columns = (1, *array.shape[-spatial:])[-3:]
        total = math.prod(array.shape[:-2])
        check_shape(total, rows, columns)
        check_bytes("chunks", math.prod(array.chunks) * array.dtype.itemsize, MAX_CHUNK_BYTES)
        if own:
            geometry, order = TypeAdapter(Geometry).validate_python(own["geometry"]), range(count)
        else:
            affine = _affine(multiscale, spatial)
            geometry, order = Geometry.from_affine(affine, (count, rows, columns))
    except Damaged:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Damaged(f"has damaged OME-Zarr metadata ({error!r}); export it again") from error
    file = SourceFile(url, None, array.nbytes, stamp_now(url))
    content = _content_digest(locate(url) / array.path)
    rescale = None if array.dtype.kind == "f" else (1.0, 0.0)
    labels = own.get("series", {}) if own else {}
    return [
        Scan(
            digest(content, geometry.pixel_mm, geometry.orientation, geometry.origins_mm, part),
            "zarr",
            Series(number=labels.get("number"), kernel=labels.get("kernel", "")),
            geometry,
            tuple(Plane(file, part * count + k, rescale) for k in order),
            part,
        )
        for part in range(total // count)
    ]


def read_planes(planes: Sequence[Plane]) -> Iterator[tuple[Floats, Mask]]:
    url = planes[0].file.url
    try:
        *_, array = _open(url)
        leading = array.shape[:-2] or (1,)
        indices = [np.unravel_index(plane.frame, leading) for plane in planes]
        for volume, group in groupby(indices, lambda index: index[:-1]):
            along = [int(index[-1]) for index in group]
            selection: Any = (*map(int, volume), slice(min(along), max(along) + 1))
            block = np.array(array[selection if array.ndim > 2 else ...], np.float32, ndmin=3)
            for k in along:
                hu = finite(block[k - min(along)])
                yield hu, find_padding(hu)
    except Damaged as error:
        raise InputError(f"{url}: {error}") from error
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{url}: has a damaged chunk ({error}); copy it again") from error


def _open(url: str) -> tuple[dict[str, Any], dict[str, Any], "zarr.Array[Any]"]:
    root: Any = zarr.open(for_zarr(locate(url)), mode="r")
    attributes = dict(root.attrs)
    multiscales = attributes.get("ome", attributes).get("multiscales")
    if not multiscales:
        raise SetAside("a zarr store with no OME image at its top, so its spacing is unknown")
    return attributes, multiscales[0], root[multiscales[0]["datasets"][0]["path"]]


def _affine(multiscale: dict[str, Any], spatial: int) -> Doubles:
    axes = multiscale["axes"]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for level in (multiscale["datasets"][0], multiscale):
        for step in level.get("coordinateTransformations") or ():
            factor = step.get("scale", 1)
            scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    affine = np.eye(4)
    for column, axis in enumerate(axes[::-1][:spatial]):
        usual = _USUALLY_TOWARDS.get(axis["name"].lower(), _USUALLY_TOWARDS["xyz"[column]])
        towards = (axis.get("orientation") or {}).get("value", "").rpartition("-")[2]
        direction = np.array(_TOWARDS.get(towards, _TOWARDS[usual]), float)
        direction *= _MM_PER_UNIT.get(axis.get("unit"), 1.0)
        affine[:3, column] = direction * scale[-1 - column]
        affine[:3, 3] += direction * shift[-1 - column]
    return affine


def _content_digest(folder: Any) -> str:
    hashes = {}
    for name in sorted(folder.fs.find(folder.path)):
        with folder.fs.open(name) as stream:
            hashes[name.removeprefix(folder.path)] = hashlib.file_digest(stream, "sha256").digest()
    return digest(*hashes.items())
