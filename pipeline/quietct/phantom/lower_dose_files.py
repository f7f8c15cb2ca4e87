"""Writing a scan in files at a lower dose, in its own format."""

from collections.abc import Sequence
from importlib.metadata import version

from upath import UPath

from quietct.errors import InputError
from quietct.image import Image
from quietct.image_files import write
from quietct.outputs.dicom import derived_images, has_series, why_no_dicom
from quietct.outputs.dicom_attributes import read_attributes
from quietct.outputs.dose_derivation import DoseDerivation
from quietct.parallel import numeric_map, one_blas_thread, usable_cores
from quietct.phantom.added_noise import DoseLowering
from quietct.phantom.lower_dose import lowered, slabs_of
from quietct.sources.findings import digest
from quietct.sources.formats import FORMATS
from quietct.sources.scan import Scan
from quietct.storage import is_local, write_file


def write_lowered(
    scan: Scan, folder: UPath, fraction: float, seed: int, roots: Sequence[str] | None = None
) -> UPath:
    """Write `scan` at a fraction of its dose into `folder`, and return where it went.

    DICOM becomes a derived series in a folder of its own. Names come from a hash, since paths often
    name patients. With `roots`, a file of a volume keeps its path below them instead.

    Raises:
        InputError: If the scan cannot be lowered, or the name that it keeps is taken.
    """
    if scan.is_dicom:
        return _write_series(scan, folder, fraction, seed)
    stem, ending = _own_name(scan, roots or ())
    if roots is None:
        identity = digest(scan.identity, scan.geometry, seed, fraction, version("quietct"))
        stem = _hashed_name(scan, fraction, identity)
    target = folder / f"{stem}{ending}"
    if target.exists():
        if roots is None:
            return target
        raise InputError(f"{target} is there already: remove it, or choose another folder")
    hu = scan.rounded(lowered(scan, fraction, seed), range(len(scan.planes)))
    write(Image(hu, scan.geometry, source=scan), target)
    return target


def _write_series(scan: Scan, folder: UPath, fraction: float, seed: int) -> UPath:
    if reason := why_no_dicom(scan):
        raise InputError(reason)
    with one_blas_thread():
        lowering = DoseLowering.learn(scan, fraction, seed)
        header = read_attributes(scan.planes[0].file, False).encode()
        identity = digest(scan.identity, header, lowering.entropy, fraction, version("quietct"))
        target = folder / f"{_hashed_name(scan, fraction, identity)}.dicom"
        if has_series(target, len(scan.planes)):
            return target
        derivation = DoseDerivation.of(identity, fraction)
        if is_local(target):
            target.mkdir(parents=True, exist_ok=True)

        def write_slab(slices: range) -> None:
            hu = lowering.apply(scan, slices)
            for name, content in derived_images(scan, derivation, slices, hu):
                write_file(target / name, content)

        list(numeric_map(usable_cores())(write_slab, slabs_of(scan)))
    return target


def _hashed_name(scan: Scan, fraction: float, identity: str) -> str:
    return f"series{scan.series.number or 0}-dose{fraction:g}-{identity[:16]}"


def _own_name(scan: Scan, roots: Sequence[str]) -> tuple[str, str]:
    """The stem, with a number for each of a file's several volumes, and the format's ending."""
    above = [root for root in roots if scan.source.startswith(f"{root}/")]
    name = scan.source[len(max(above, key=len)) + 1 :] if above else scan.source.rpartition("/")[2]
    endings = FORMATS[scan.format].endings
    ending = next((one for one in endings if name.lower().endswith(one)), "")
    several = scan.storage and len(scan.storage.identities) > 1
    number = f"-{scan.part + 1}" if several else ""
    stem = name[: len(name) - len(ending)].replace("../", "")
    return f"{stem}{number}", ending or endings[0]
