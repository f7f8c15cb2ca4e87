"""Each kind of image that the library takes, as a volume and the way back to its kind.

SimpleITK, nibabel and xarray are never imported here: whoever has such an image has done that.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quietct.array_volume import ArrayVolume, checked_axis, checked_stack
from quietct.axes import AxisOrder, axial_axis, spacing_of
from quietct.dtypes import Doubles, Floats
from quietct.errors import InputError
from quietct.slice_axis import find_slice_axis

Rewrap = Callable[[Floats], Any]

_SLICE_NAMES = ("z", "slice", "slices", "k", "depth")


def as_volume(
    image: Any,
    spacing_mm: Sequence[float] | None = None,
    positions_mm: ArrayLike | None = None,
    padding: ArrayLike | None = None,
    slice_axis: int | None = None,
) -> tuple[ArrayVolume, Rewrap]:
    """The volume, and a function from new (z, y, x) values to an image like `image`.

    The arguments are those of `quietct.denoise`.
    """
    if _is(image, "xarray", "DataArray"):
        return _from_xarray(image, spacing_mm, positions_mm, padding, slice_axis)
    for module, name, unwrap in (
        ("quietct.image", "Image", _from_own),
        ("SimpleITK", "Image", _from_simpleitk),
        ("nibabel.spatialimages", "SpatialImage", _from_nibabel),
    ):
        if _is(image, module, name):
            if spacing_mm is not None or positions_mm is not None:
                raise InputError(
                    "the image has its own spacing: leave out spacing_mm and positions_mm"
                )
            return unwrap(image, padding, slice_axis)
    volume = ArrayVolume.of(image, spacing_mm, positions_mm, padding, slice_axis)
    return volume, volume.restore


def is_own_image(image: object) -> bool:
    return _is(image, "quietct.image", "Image")


def _is(image: object, module: str, name: str) -> bool:
    return isinstance(image, getattr(sys.modules.get(module), name, ()))


def _from_own(image: Any, padding: Any, slice_axis: int | None) -> tuple[ArrayVolume, Rewrap]:
    if slice_axis is not None and checked_axis(slice_axis, 3):
        raise InputError("an Image has its slices first: give slice_axis to quietct.read instead")
    padding = image.padding if padding is None else padding
    return ArrayVolume.arranged(
        image.hu, AxisOrder(), image.geometry.layout, padding
    ), image.with_hu


def _from_simpleitk(image: Any, padding: Any, slice_axis: int | None) -> tuple[ArrayVolume, Rewrap]:
    itk, count = sys.modules["SimpleITK"], image.GetDimension()
    if image.GetNumberOfComponentsPerPixel() > 1 or count > 3:
        raise InputError("the image has several channels or a fourth axis: give one volume")
    affine = np.eye(4)
    affine[:count, :count] = np.reshape(image.GetDirection(), (count, count)) * image.GetSpacing()
    affine[:count, 3] = image.GetOrigin()
    volume = _placed(itk.GetArrayViewFromImage(image), affine, padding, slice_axis)

    def rewrap(zyx: Floats) -> Any:
        result = itk.GetImageFromArray(volume.restore(zyx), isVector=False)
        result.CopyInformation(image)
        for key in image.GetMetaDataKeys():
            if (value := image.GetMetaData(key)).isprintable():
                result.SetMetaData(key, value)
        return result

    return volume, rewrap


def _from_nibabel(image: Any, padding: Any, slice_axis: int | None) -> tuple[ArrayVolume, Rewrap]:
    from quietct.sources.formats.nifti import mm_per_unit
    from quietct.sources.geometry import RAS_TO_LPS

    affine = RAS_TO_LPS @ (image.header.get_best_affine() if image.affine is None else image.affine)
    if hasattr(image.header, "get_xyzt_units"):
        affine[:3] *= mm_per_unit(image.header)
    padding = None if padding is None else np.transpose(padding)
    volume = _placed(np.asarray(image.dataobj).T, affine, padding, slice_axis)

    def rewrap(zyx: Floats) -> Any:
        result = type(image)(volume.restore(zyx).T, image.affine, image.header, image.extra)
        result.set_data_dtype(np.float32)
        return result

    return volume, rewrap


def _placed(
    voxels: NDArray[Any], affine: Doubles, padding: Any, slice_axis: int | None
) -> ArrayVolume:
    """Arranged as the same image would be from a file. `slice_axis` counts in (x, y, z) order."""
    from quietct.sources.files import Damaged
    from quietct.sources.geometry import check_affine, orient

    stack = checked_stack(voxels)
    try:
        check_affine(affine)
    except Damaged as error:
        raise InputError(f"the image {error}") from None
    if slice_axis is not None:
        axis = 2 - checked_axis(slice_axis, min(voxels.ndim, 3))
    else:
        axis = find_slice_axis(stack.shape, spacing_of(affine), lambda: stack, axial_axis(affine))
    geometry, order = orient(affine, stack.shape, AxisOrder.of_affine(axis, affine))
    return ArrayVolume.arranged(voxels, order, geometry.layout, padding)


def _from_xarray(
    image: Any, spacing_mm: Any, positions_mm: Any, padding: Any, slice_axis: int | None
) -> tuple[ArrayVolume, Rewrap]:
    """Names tell the slices' axis, and coordinates the spacing, unless the arguments do."""
    values, dims = np.asarray(image), image.dims[-3:]
    checked_stack(values)
    names = [str(dim).lower() for dim in dims]
    places = [_coordinates_mm(image, dim) for dim in dims]
    if spacing_mm is None and all(place is not None for place in places[-2:]):
        steps = [np.abs(np.diff(place)) for place in places if place is not None]
        spacing_mm = [float(np.median(step)) for step in steps]
    if slice_axis is None and len(dims) == 3:
        slice_axis = next((names.index(name) - 3 for name in _SLICE_NAMES if name in names), None)
    if positions_mm is None and slice_axis is not None:
        positions_mm = places[checked_axis(slice_axis, values.ndim)]
    volume = ArrayVolume.of(values, spacing_mm, positions_mm, padding, slice_axis)
    return volume, lambda zyx: _unencoded(image.copy(deep=False, data=volume.restore(zyx)))


def _coordinates_mm(image: Any, dim: Any) -> Doubles | None:
    from quietct.sources.formats.units import mm_per

    if dim not in image.coords or image[dim].dtype.kind not in "fiu" or image.sizes[dim] < 2:
        return None
    attributes = image[dim].attrs
    try:
        unit_mm = mm_per(attributes.get("units", attributes.get("unit")))
    except InputError as error:
        raise InputError(f"the coordinate {dim} {error}") from None
    return np.asarray(np.asarray(image[dim], float) * unit_mm)


def _unencoded(image: Any) -> Any:
    """Saved with its source's encoding, the result would be cut to that dtype."""
    image.encoding = {}
    return image
