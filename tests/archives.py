"""Small archives, and what their results must be."""

import hashlib
import json

import numpy as np
import zarr

import quietct
from quietct.phantom.dicom import write_series
from scripts.service_rig import noisy_body

SPACING_MM = (2.0, 0.7, 0.7)
METHOD = "wiener"


def write_archive(folder, scans=3, slices=20, side=48):
    """Series 1, 2, ... in folders of those numbers. Returns their pixels, by number."""
    volumes = {number: noisy_body(number, slices, side) for number in range(1, scans + 1)}
    for number, hu in volumes.items():
        write_series(folder / str(number), hu, SPACING_MM, SeriesNumber=number)
    return volumes


def result_of(out, number):
    (result,) = out.glob(f"series{number}-*.ome.zarr")
    return result


def pixels_of(result):
    return zarr.open_group(str(result), mode="r")["0"][:]


def assert_denoised(out, volumes, method=METHOD):
    """OUT holds one result for each volume, equal to the array call's."""
    assert len(list(out.glob("*.ome.zarr"))) == len(volumes)
    for number, hu in volumes.items():
        expected = np.rint(quietct.denoise(hu, SPACING_MM, method))
        np.testing.assert_array_equal(pixels_of(result_of(out, number)), expected)


def stored_bits(out):
    """A digest of every shard and model, and of the description that viewers read."""
    files = [*out.glob("*.ome.zarr/[0-9]/*"), *out.glob("*.ome.zarr/model.npz")]
    bits = {str(f.relative_to(out)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}
    roots = out.glob("*.ome.zarr/zarr.json")
    return bits | {f.parent.name: json.loads(f.read_text())["attributes"]["ome"] for f in roots}


def write_times(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}
