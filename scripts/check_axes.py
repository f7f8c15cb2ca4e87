"""Count how often the axis of the slices is misjudged, on real scans and on crops of them.

python scripts/check_axes.py DATA [CROPS]

Each scan is taken as it is, resampled to cubic voxels, and averaged into thick sagittal slices.
"""

import sys
from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.ndimage import zoom

from quietct.errors import InputError
from quietct.slice_axis import find_slice_axis
from quietct.sources.discovery import discover

SIDES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 200, 300)


def real_volumes(data):
    for path in sorted(data.glob("volumes/*.npz")):
        with np.load(path) as stored:
            yield from ((stored[dose], stored["spacing_mm"]) for dose in ("low", "full"))
    exports = [data / "exports" / name for name in ("philips_cd", "siemens_qa", "ge_lung_kernel")]
    for scan in discover([data / "scans", *exports]).scans:
        every = range(scan.layout.shape[0])
        if len(every) > 2:
            yield scan.read(every)[0], np.array([scan.layout.step_mm(every), *scan.layout.pixel_mm])


def judged(hu, spacing, order, axial=None):
    """What is found, when the volume is given with its axes in `order`. A file knows `axial`."""
    turned = hu.transpose(order)
    spacing = None if spacing is None else [spacing[axis] for axis in order]
    try:
        found = find_slice_axis(turned.shape, spacing, lambda: turned, axial and order.index(axial))
    except InputError:
        return "refused"
    return "right" if order[found] == 0 else "wrong"


def crop(hu, random):
    side = random.choice(SIDES)
    sides = np.minimum(hu.shape, [random.choice([side, random.choice(SIDES)]) for _ in range(3)])
    starts = random.integers(0, np.subtract(hu.shape, sides) + 1)
    return hu[tuple(slice(start, start + n) for start, n in zip(starts, sides, strict=True))]


def main(data, crops):
    random, counts = np.random.default_rng(1), defaultdict(Counter)
    orders = list(permutations(range(3)))
    for hu, spacing in real_volumes(data):
        kinds = {"as scanned": (hu, spacing)}
        if len(hu) >= 16:
            for step in (spacing[1], 1.5):
                part = hu[:24, 40:-40, 70:-70].astype(np.float32)
                kinds[f"cubic {step}"] = np.rint(zoom(part, spacing / step, order=1)), [step] * 3
            sagittal = hu.reshape(*hu.shape[:2], -1, 4).mean(axis=3).transpose(2, 0, 1)
            thick = spacing[[2, 0, 1]] * [4, 1, 1]
            for axial, name in ((1, "an affine"), (None, "spacing")):
                outcomes = (judged(sagittal, thick, order, axial) for order in orders)
                counts[f"thick sagittal slices, with {name}"].update(outcomes)
        for kind, (one, mm) in kinds.items():
            kind = "cubic" if kind.startswith("cubic") else kind
            for given, name in ((mm, "with spacing"), (None, "no spacing")):
                counts[f"whole, {kind}, {name}"].update(judged(one, given, o) for o in orders)
            for part in (crop(one, random) for _ in range(crops)):
                counts["crop in (z, y, x)"].update(judged(part, s, (0, 1, 2)) for s in (mm, None))
                counts[f"crop in (x, y, z), {kind}, with spacing"][judged(part, mm, (2, 1, 0))] += 1
        counts["whole, spacing reversed"][judged(hu, spacing[::-1], (0, 1, 2))] += 1
        counts["whole, axes reversed and spacing not"][judged(hu, spacing[::-1], (2, 1, 0))] += 1
    for case, outcomes in sorted(counts.items()):
        print(f"{case:48}", ", ".join(f"{n} {outcome}" for outcome, n in outcomes.most_common()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 40)
