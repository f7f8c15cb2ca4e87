"""`read` and `write`: one scan, between files and memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
from joblib import cpu_count
from upath import UPath

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.image import Image
from quietct.outputs.volume_files import staged, upload, why_no_volume_file, write_volume
from quietct.parallel import thread_map
from quietct.sources.discovery import Discovery, Location, discover
from quietct.sources.findings import Cause
from quietct.sources.formats import FORMATS
from quietct.sources.formats.turning import in_blocks
from quietct.sources.formats.volume_file import VolumeFile, VolumeHeader, Voxels
from quietct.sources.hints import Hints
from quietct.sources.scan import Scan
from quietct.sources.selection import Selection
from quietct.storage import list_names, locate, storage_faults

_LISTED = 8
_DICOM_ENDINGS = ("", ".dicom")


def read(
    path: Location,
    *,
    scan: int | None = None,
    spacing_mm: Sequence[float] | None = None,
    slice_axis: int | None = None,
) -> Image:
    """Read a CT scan into memory.

    Args:
        path: A file, folder, zip or `s3://` URL in any format that `quietct denoise` takes, or
            one of its results.
        scan: Which to take, from 0, where `path` holds several. `quietct inspect` lists them.
        spacing_mm: (z, y, x), for a file that gives none, such as a plain TIFF.
        slice_axis: Which of a file's three axes counts its slices, in the order of its header.
            By default this is found from the geometry and the pixels.

    Returns:
        The image, with its HU as float32 (z, y, x) and its place in the patient.

    Raises:
        InputError: If `path` holds no scan, or several, or a damaged one.

    Examples:
        >>> import quietct, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     image = quietct.Image.from_array(np.zeros((4, 32, 32)), (2, 0.5, 0.5))
        ...     quietct.write(image, f"{folder}/ct.nii.gz")
        ...     quietct.read(f"{folder}/ct.nii.gz")
        <Image of 4 x 32 x 32 voxels, 2 x 0.5 x 0.5 mm>
    """
    hints = Hints(None if spacing_mm is None else tuple(spacing_mm), slice_axis)
    try:
        chosen = _choose(_discover(path, Selection(hints=hints)), path, scan)
        shape = chosen.geometry.shape
        hu, padding = np.empty(shape, np.float32), np.empty(shape, np.bool_)

        def fill(slices: range) -> None:
            hu[slices.start : slices.stop], padding[slices.start : slices.stop] = chosen.read(
                slices
            )

        # DICOM's slices decode side by side. A compressed volume is one stream, read in its order.
        blocks = in_blocks(range(shape[0]), shape)
        if chosen.storage:
            fill(range(shape[0]))
        else:
            list(thread_map(fill, blocks, cpu_count()))
    except storage_faults() as error:
        raise InputError(f"cannot read {path}: {error}") from error
    return Image(hu, chosen.geometry, padding, chosen)


def write(image: Image, path: Location) -> None:
    """Write an image in the format that its name ends with.

    An image from a volume file keeps that file's order of axes and its affine, so that its
    masks still fit. Values are stored as int16 if that loses nothing, and else as float32.

    Args:
        image: From `read`, `denoise` or `Image.from_array`.
        path: A path or `s3://` URL that ends in `.nii`, `.nii.gz`, `.mha`, `.mhd`, `.nrrd`,
            `.nhdr`, `.tif` or `.zarr`. A file of that name is replaced. With no ending, or with
            `.dicom`, it is a new folder for the derived series of a denoised DICOM scan.

    Raises:
        InputError: If the format cannot describe the image, since only DICOM holds uneven steps;
            if a folder to write holds something already; or if the storage fails.

    Examples:
        >>> import quietct, tempfile
        >>> image = quietct.Image.from_array(np.zeros((4, 32, 32)), (2, 0.5, 0.5))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     quietct.write(image, f"{folder}/ct.nrrd")
    """
    if not isinstance(image, Image):
        raise InputError(
            f"image is a {type(image).__name__}: give a quietct.Image, then the path. "
            "Image.from_array makes one, and other libraries' images have their own writers"
        )
    target = locate(path)
    try:
        if target.is_dir() and list_names(target):
            raise InputError(f"{path} is a folder that is not empty: remove it, or give a new name")
        if target.suffix.lower() in _DICOM_ENDINGS:
            _write_series(image, target)
        else:
            _write_volume(image, target)
    except storage_faults() as error:
        raise InputError(f"cannot write {path}: {error}") from error


def _discover(path: Location, selection: Selection) -> Discovery:
    """Our own output is what is meant, where a folder holds no other scan."""
    found = discover([path], selection)
    ours = [one.source for one in found.skipped if one.cause is Cause.OWN_OUTPUT]
    return discover(ours, selection) if ours and not (found.scans or found.failed) else found


def _choose(found: Discovery, path: Location, index: int | None) -> Scan:
    scans = found.scans
    # A damaged file whose series is unknown may be a slice of any scan.
    if found.failed and (index is None or not all(one.series for one in found.failed)):
        raise InputError(found.failed[0].reason)
    if not scans:
        reasons = "; ".join(f"{one.source}: {one.reason}" for one in found.skipped[:_LISTED])
        raise InputError(f"no CT scan was found in {path}" + (f" ({reasons})" if reasons else ""))
    if len(scans) == 1 and index is None:
        return scans[0]
    if index is not None and index in range(-len(scans), len(scans)):
        return scans[index]
    lines = [
        f"\n  {k}: {one.series.description or one.source}, {len(one.planes)} slices"
        for k, one in enumerate(scans[:_LISTED])
    ]
    raise InputError(
        f"{path} holds {len(scans)} scan{'s' * (len(scans) > 1)}: "
        f"choose with scan=0 to {len(scans) - 1}{''.join(lines)}"
    )


def _write_series(image: Image, target: UPath) -> None:
    with staged() as folder:
        (folder / target.name).mkdir()
        for name, content in _derived_series(image):
            (folder / target.name / name).write_bytes(content)
        upload(folder, target)


def _write_volume(image: Image, target: UPath) -> None:
    writer, geometry = _writer_of(target), image.geometry
    if reason := why_no_volume_file(geometry, "that format"):
        raise InputError(f"{target.name} cannot hold the image: {reason}")

    def write_file(header: VolumeHeader, blocks: Iterable[Voxels]) -> None:
        with staged() as folder:
            writer.write(folder / target.name, header, blocks)
            upload(folder, target)

    def read_slices(slices: range) -> Floats:
        return image.hu[slices.start : slices.stop]

    write_volume(write_file, geometry, image.source, read_slices, own_output=bool(image.denoising))


def _writer_of(target: UPath) -> type[VolumeFile]:
    for one in FORMATS.values():
        if target.name.lower().endswith(one.endings):
            return one.volume_file
    endings = ", ".join(ending for one in FORMATS.values() for ending in one.endings)
    raise InputError(
        f"{target.name} names no format: end it with {endings}, or .dicom for a folder of DICOM"
    )


def _derived_series(image: Image) -> Iterator[tuple[str, bytes]]:
    from quietct.outputs.derivation import Derivation
    from quietct.outputs.dicom import derived_images, why_no_dicom
    from quietct.outputs.dose_derivation import DoseDerivation

    scan = image.source
    reason = why_no_dicom(scan) if scan else "it was not read from DICOM"
    if reason or not scan or not (image.denoising or image.dose_fraction):
        raise InputError(
            f"the image cannot be written as DICOM: {reason or 'it has not been denoised'}. "
            "End the path with .nii.gz or another format's ending"
        )
    if not np.isfinite(image.hu).all():
        raise InputError("the image holds NaN or infinite values, which DICOM cannot: replace them")
    # Other pixels must never get the same UIDs.
    pixels = hashlib.sha256(np.ascontiguousarray(image.hu).data).hexdigest()
    derivation: Derivation = DoseDerivation.of(
        f"{scan.identity}-{pixels}", image.dose_fraction or 1
    )
    if image.denoising:
        derivation = Derivation(
            result=f"{scan.identity}-{pixels}",
            method=image.denoising[0],
            version=version("quietct"),
            strength=image.denoising[1],
            created=datetime.now(UTC).replace(microsecond=0),
            changes=(f"simulated dose={image.dose_fraction:g}",) if image.dose_fraction else (),
        )
    for slices in in_blocks(range(len(image.hu)), image.hu.shape):
        yield from derived_images(scan, derivation, slices, image.hu[slices.start : slices.stop])
