"""Time reading a real slice in each transfer syntax, and exporting a real scan, on one core.

python scripts/bench_formats.py DATA
"""

import io
import sys
from datetime import UTC, datetime
from pathlib import Path
from timeit import repeat

from real_data import processor

from quietct.outputs.derivation import Derivation
from quietct.outputs.dicom import derived_images
from quietct.outputs.nifti import write_nifti
from quietct.sources.discovery import discover


def show(name, run, slices):
    print(f"{name:48}{min(repeat(run, number=1, repeat=4)) / slices * 1e3:6.1f} ms a slice")


def main(data):
    print(processor())
    for path in sorted(data.glob("exports/encodings/cornerstone/CTImage.dcm_*")):
        [one] = discover([path]).scans
        name = path.name.removeprefix("CTImage.dcm_").partition("TransferSyntax")[0]
        show(f"read {name}", lambda one=one: one.read(range(1)), 1)
    [scan] = discover([data / "scans"]).scans
    every = range(scan.layout.shape[0])
    hu, _ = scan.read(every)
    derivation = Derivation("result", "adaptive", "0", 1.0, datetime.now(UTC))
    show("read the 128-slice scan", lambda: scan.read(every), len(hu))
    show("encode as DICOM", lambda: list(derived_images(scan, derivation, every, hu)), len(hu))
    show("encode as NIfTI", lambda: write_nifti(io.BytesIO(), scan, hu.__getitem__), len(hu))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
