"""The mirror: each scan denoised, under its source's own path and name and in its own format.

Paths in the mirror are the source's, so unlike those in OUT they may name patients.
"""

import gzip
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from upath import UPath

from quietct.dtypes import Floats
from quietct.errors import InputError
from quietct.outputs.derivation import SERIES_OFFSET, Derivation
from quietct.outputs.exporter import Checksums, Exporter, find_exporter
from quietct.outputs.manifest import ROOT_FILE
from quietct.outputs.mirror_tree import MirrorTree
from quietct.outputs.paths import ResultPaths
from quietct.outputs.result import Result
from quietct.outputs.volume_files import staged, staged_files
from quietct.sources.discovery import tidy
from quietct.sources.files import SourceFile, locate_source
from quietct.sources.formats import FORMATS
from quietct.sources.formats.turning import stored_blocks
from quietct.sources.formats.volume_file import VolumeHeader, Voxels
from quietct.sources.scan import Scan, to_stored
from quietct.sources.walking import is_store
from quietct.storage import Location, list_names, locate, read_listed

if TYPE_CHECKING:
    from quietct.engine.job import Job
    from quietct.outputs.dicom import DicomExporter

# Past this many files in one folder, listing it is quicker than asking for each.
_WORTH_A_LISTING = 8


@dataclass(frozen=True)
class Mirror(Exporter):
    """`mirror` is the folder to write, and `mirror_base` the sources' folder that it stands for.

    The other fields are those of `DicomExporter`, whose files a DICOM source gives.
    """

    kind = "mirror"
    in_slabs = True
    outside_out = True

    mirror: str
    mirror_base: str
    series_offset: int = SERIES_OFFSET
    keep_private: bool = False

    def tree(self, out: UPath) -> MirrorTree:
        return MirrorTree(locate(self.mirror), self.mirror_base, out, self)

    def refusal(self, scan: Scan) -> str | None:
        if not f"{scan.source}/".startswith(f"{self.mirror_base}/" if self.mirror_base else ""):
            return "it lies outside the folder that the mirror stands for"
        return self._dicom.refusal(scan) if scan.is_dicom else None

    def targets(self, job: Job, name: str) -> list[UPath]:
        scan, tree = job.scan, self.tree(job.out)
        if scan.is_dicom:
            return list(chain.from_iterable(_dicom_targets(scan, tree)))
        return [tree.target(file) for file in (*scan.files, *(copy for _, copy in scan.copies))]

    def is_whole(self, job: Job, name: str) -> bool:
        folders = defaultdict(list)
        for target in self.targets(job, name):
            folders[target.parent].append(target)
        return all(
            {target.name for target in targets} <= set(list_names(folder))
            if len(targets) > _WORTH_A_LISTING
            else all(target.exists() for target in targets)
            for folder, targets in folders.items()
        )

    def fingerprint(self, job: Job) -> str:
        """A file of volumes needs none, since all its bytes are in its scan's identity."""
        return self._dicom.fingerprint(job) if job.scan.is_dicom else ""

    def write(self, job: Job, result: Result, slices: range, fingerprint: str) -> Checksums:
        scan, tree = job.scan, self.tree(job.out)
        written: Checksums = {}
        with staged() as folder:
            if scan.is_dicom:
                derivation = self._dicom.derivation(job, result, fingerprint)
                places = _stage_dicom(scan, tree, result, derivation, slices, folder)
            else:
                places = _stage_volumes(job, tree, result, slices, folder)
            for place, files in places:
                written |= tree.put(place, files, result.name)
        return written

    @property
    def _dicom(self) -> DicomExporter:
        return cast("DicomExporter", find_exporter("dicom", vars(self)))


Staged = Iterator[tuple[UPath, dict[UPath, Path]]]


def _with_copies(scan: Scan) -> dict[SourceFile, list[SourceFile]]:
    files = {plane.file: [plane.file] for plane in scan.planes}
    for file, copy in scan.copies:
        if copy not in files[file]:
            files[file].append(copy)
    return files


def _dicom_targets(
    scan: Scan, tree: MirrorTree, slices: range | None = None
) -> Iterator[list[UPath]]:
    """For each slice. A file of many frames goes with its first one.

    If it also holds frames of other scans, it gives a file for each, with the frame's number.
    """
    from quietct.outputs.dicom_multiframe import whole_files

    files, whole = _with_copies(scan), whole_files(scan)
    for plane in scan.planes[slices.start : slices.stop] if slices else scan.planes:
        targets = [tree.target(file) for file in files[plane.file]]
        if plane.file in whole:
            targets = [] if plane.frame else targets
        elif plane.is_one_of_many:
            targets = [_numbered(target, plane.frame + 1) for target in targets]
        yield targets


def _numbered(path: UPath, number: int) -> UPath:
    stem, dot, ending = path.name.partition(".dcm")
    return path.with_name(f"{stem}_{number:05}{dot}{ending}")


def _stage_dicom(
    scan: Scan,
    tree: MirrorTree,
    result: Result,
    derivation: Derivation,
    slices: range,
    folder: Path,
) -> Staged:
    from quietct.outputs.dicom import derived_images
    from quietct.outputs.dicom_multiframe import derived_file, whole_files

    if whole := whole_files(scan):
        # These are other objects than the images of `--dicom`, so they are another series.
        derivation = replace(derivation, result=f"{derivation.result} as frames")
    folders: dict[UPath, dict[UPath, Path]] = defaultdict(dict)

    def read(part: range) -> Floats:
        return result.read(part)[0]

    for z, targets in zip(slices, _dicom_targets(scan, tree, slices), strict=True):
        if not targets:
            continue
        with (file := folder / f"{z}.dcm").open("wb") as stream:
            if frames := whole.get(scan.planes[z].file):
                stream.writelines(derived_file(scan, derivation, frames, read))
            else:
                [(_, content)] = derived_images(scan, derivation, one := range(z, z + 1), read(one))
                stream.write(content)
        for target in targets:
            folders[target.parent][target] = _gzipped_if_named_so(file, target)
    yield from folders.items()


def _stage_volumes(
    job: Job, tree: MirrorTree, result: Result, slices: range, folder: Path
) -> Staged:
    """A file is written by the slab that holds its first slice, once all its volumes are done."""
    scan, files = job.scan, _with_copies(job.scan)
    assert scan.storage
    order, counts = scan.storage.order, Counter(plane.file for plane in scan.planes)
    paths = {k: ResultPaths(job.out, name).result for k, name in _names_in_file(job).items()}
    if not all(read_listed(path / ROOT_FILE) for path in paths.values()):
        return
    results = {part: Result(path) for part, path in paths.items()} or {0: result}
    for z in slices:
        file = scan.planes[z].file
        if z and file == scan.planes[z - 1].file:
            continue
        for number, source in enumerate(files[file]):
            target, room = tree.target(source), folder / f"{z}-{number}"
            room.mkdir()
            with FORMATS[scan.format].volume_file.open(source) as volume:
                shape = (counts[file], *scan.geometry.shape[1:])
                blocks = chain.from_iterable(
                    stored_blocks(_reader(results[part], z, volume.header), shape, order)
                    if part in results
                    else volume.blocks(part)
                    for part in range(volume.header.volumes)
                )
                volume.rewrite(room / target.name, blocks)
            made = staged_files(room, target.name)
            places = {target.parent / path.relative_to(room).as_posix(): path for path in made}
            if target in places:
                places[target] = _gzipped_if_named_so(places[target], target)
            yield target, places


def _reader(result: Result, first: int, header: VolumeHeader) -> Callable[[range], Voxels]:
    def read(slices: range) -> Voxels:
        return _as_stored(result.read(range(first + slices.start, first + slices.stop))[0], header)

    return read


def _as_stored(hu: Floats, header: VolumeHeader) -> Voxels:
    """In the source's dtype and scaling. A value that the dtype cannot hold takes its nearest."""
    slope, intercept = header.rescale
    if header.dtype.kind == "f":
        return ((hu - intercept) / slope).astype(header.dtype)
    limits = np.iinfo(header.dtype)
    stored = to_stored(hu, header.rescale)
    highest = limits.max if header.dtype.itemsize < 4 else np.nextafter(np.float32(limits.max), 0)
    return stored.clip(limits.min, highest).astype(header.dtype)


def _names_in_file(job: Job) -> dict[int, str]:
    """The result of each volume of CT in the scan's file, if it has several volumes."""
    identities = job.scan.storage.identities if job.scan.storage else ()
    scans = {part: replace(job.scan, identity=one) for part, one in enumerate(identities) if one}
    return {part: replace(job, scan=scan).key for part, scan in scans.items()}


def _gzipped_if_named_so(file: Path, target: UPath) -> Path:
    if not target.name.lower().endswith(".gz"):
        return file
    with file.open("rb") as stream:
        if stream.read(2) == b"\x1f\x8b":
            return file
    packed = file.with_name(f"{file.name}.gz")
    packed.write_bytes(gzip.compress(file.read_bytes(), 1, mtime=0))
    return packed


def mirror_options(mirror: Location, inputs: Iterable[Location], out: Location) -> dict[str, str]:
    """The fields of a run's `Mirror`, whose base is the folder that holds all its inputs."""
    root, folders = tidy(mirror), []
    for path in map(tidy, inputs):
        is_folder = locate_source(path).is_dir() and not is_store(path)
        folders.append(path if is_folder else path.rpartition("/")[0])
        if is_folder and f"{_real(root)}/".startswith(f"{_real(path).rstrip('/')}/"):
            raise InputError(
                f"the mirror {mirror} lies in the input {path}, where a later run would take it "
                "for scans: choose a folder outside it"
            )
    base = os.path.commonprefix([f"{folder.rstrip('/')}/" for folder in folders])  # noqa: RUF071
    base = base.rpartition("/")[0]
    base = "" if base.endswith(":/") else base
    if _real(root) in (_real(base or "/"), _real(tidy(out))):
        raise InputError(f"the mirror {mirror} is the inputs' own folder, or OUT: choose another")
    if locate(root).is_file():
        raise InputError(f"the mirror {mirror} is a file: give a folder")
    return {"mirror": root, "mirror_base": base}


def _real(path: str) -> str:
    return path if "://" in path else os.path.realpath(path)
