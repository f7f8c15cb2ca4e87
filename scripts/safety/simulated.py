"""The checks that need the truth, or the same body at another dose."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage

from quietct.dtypes import Doubles, Floats, Mask
from quietct.phantom.body import LIVER_HU, LUNG_HU
from quietct.phantom.scanner import Protocol, projection_noise
from quietct.phantom.simulation import simulate
from quietct.quality.lesions import Lesion, Site, cut_squares, insert_lesions
from quietct.quality.observers import hotelling_detectability
from quietct.quality.thresholds import agatston_score, emphysema_index
from quietct.quality.transfer import distances_mm

from .any_scan import soft_tissue_noise
from .trial import Denoiser, Figure, Trial

# "No harm": an oddity may raise the error elsewhere in the scan by this many percent.
HARM_LIMIT = 5.0
METAL_HU = 30_000


def detectability(denoise: Denoiser) -> Iterator[Figure]:
    """512 paired draws of a 6 mm lesion of -15 HU, in lone slices and as a sphere in a volume."""
    body = simulate()
    row, column = (round(at) for at in body.centre("liver"))
    scene = body.clean[0, row - 96 : row + 96, column - 96 : column + 96].copy()
    scene[32:160, 32:160] = LIVER_HU
    places = [(y, x) for y in range(48, 160, 32) for x in range(48, 160, 32)]
    quarter_dose_hu = (body.noisy - body.clean)[0, body.region("liver", 40)].std()
    for name, step_mm, every in ("lone slices", 30.0, 1), ("a volume", 2.0, 5):
        spacing_mm = step_mm, *body.spacing_mm[1:]
        clean = np.tile(scene, (32 * every, 1, 1))
        noise = projection_noise(clean, spacing_mm[1], Protocol())
        absent = clean + noise * quarter_dose_hu / noise[:, 32:160, 32:160].std()
        sites = [Site(z, *at) for z in range(every // 2, len(clean), every) for at in places]
        lesions = [Lesion(site, 6, -15, one_slice=every == 1) for site in sites]
        scans = insert_lesions(absent, spacing_mm, lesions), absent
        before, after = (
            hotelling_detectability(
                cut_squares(pair[0], sites, 31), cut_squares(pair[1], sites, 31), 6 / spacing_mm[1]
            )
            for pair in (scans, [denoise(scan, spacing_mm) for scan in scans])
        )
        label = f"Hotelling d' kept in {name} ({before:.2f} to {after:.2f}, {len(sites)} pairs)"
        yield Figure(label, 100 * after / before, "%", at_least=95)


def noise_free(denoise: Denoiser) -> Iterator[Figure]:
    body = simulate(4)
    for name, clean in {"volume": body.clean, "slice": body.clean[:1]}.items():
        change = _rms(denoise(clean, body.spacing_mm) - clean)
        yield Figure(f"Change of a noise-free {name}, RMS", change, "HU", at_most=1)


def less_noise(denoise: Denoiser) -> Iterator[Figure]:
    low, full = (simulate(6, 256, dose) for dose in (0.25, 1))
    body, denoised = low.clean > -950, denoise(low.noisy, low.spacing_mm)
    usual_change, usual_noise = _rms(denoised - low.noisy, body), _rms(low.noisy - low.clean, body)
    for name, scan in {"a full-dose": full.noisy, "a denoised": denoised}.items():
        change = 100 * _rms(denoise(scan, low.spacing_mm) - scan, body) / usual_change
        noise = 100 * _rms(scan - low.clean, body) / usual_noise
        label = f"Change of {name} scan, of quarter dose's (noise {noise:.0f}%)"
        yield Figure(label, change, "%", at_most=min(round(1.2 * noise), 99))


def strength(denoise: Denoiser) -> Iterator[Figure]:
    scan = simulate(4, 256)
    trial = Trial(scan.noisy, scan.spacing_mm, denoise)
    strengths = np.array([0, 0.5, 1, 1.25, 1.3, 1.5, 2, 2.5, 3, 4])
    results = (denoise(scan.noisy, scan.spacing_mm, strength=each) for each in strengths)
    left = np.array([soft_tissue_noise(trial, result - scan.clean) for result in results])
    label = f"Least fall in noise, strength 0 to 4 ({' '.join(f'{hu:.1f}' for hu in left)} HU)"
    yield Figure(label, 100 * (1 - left[1:] / left[:-1]).min(), "%", at_least=1)
    off = np.abs(left / left[0] * 2**strengths - 1)[strengths <= 2].max()
    yield Figure("Most that it strays from halving with each unit, up to 2", 100 * off, "%", 0, 15)


def oddities(denoise: Denoiser) -> Iterator[Figure]:
    scan = simulate(8, 256)
    noisy, clean, spacing_mm = scan.noisy, scan.clean, scan.spacing_mm
    usual, body = denoise(noisy, spacing_mm), clean > -950

    def harm(name: str, result: Floats, rest: Mask) -> Figure:
        rise = 100 * (_rms(result - clean, body & rest) / _rms(usual - clean, body & rest) - 1)
        # Infinity or NaN anywhere makes the figure NaN, which no limit admits.
        rise += 0 * float(result.sum(dtype=float))
        return Figure(f"{name}: rise in the error elsewhere", rise, "%", at_most=HARM_LIMIT)

    row, column = (round(at) for at in scan.centre("liver"))
    away_mm = distances_mm(noisy.shape, (row, column), spacing_mm[1:])
    metal = (away_mm < 5) & (np.abs(np.arange(8) - 3.5) < 2)[:, None, None]
    result = denoise(np.where(metal, METAL_HU, noisy), spacing_mm)
    rings = np.rint(away_mm / spacing_mm[1]) * ~metal
    ringing = ndimage.mean(result - noisy, rings, range(4, 14))
    yield Figure("Metal: worst mean change in a ring", np.abs(ringing).max(), "HU", at_most=10)
    yield Figure("Metal: its own change", _rms(result / METAL_HU - 1, metal) * 100, "%", at_most=1)
    yield harm("Metal", result, away_mm > 20)

    yield harm("Clipping at -1024", denoise(noisy.clip(min=-1024), spacing_mm), body)

    inside_mm = 150 - distances_mm(noisy.shape, (127.5, 127.5), spacing_mm[1:])
    padded, rim = np.where(inside_mm < 0, -3024, noisy), (inside_mm >= 0) & (inside_mm < 4)
    for name, mask in {"Padding": inside_mm < 0, "Unmarked padding": np.zeros_like(rim)}.items():
        result = denoise(padded, spacing_mm, padding=mask)
        seam = abs(float((result - padded)[:, rim].mean()))
        yield Figure(f"{name}: mean change along its edge", seam, "HU", at_most=3)
        yield harm(name, result, inside_mm > 10)

    air = (np.arange(8) < 3)[:, None, None]
    emptied = np.where(air, -1024, noisy)
    result = denoise(emptied, spacing_mm)
    yield Figure("All-air slices: change, RMS", _rms(result[:3] + 1024), "HU", at_most=1)
    yield harm("All-air slices", result, (np.arange(8) > 4)[:, None, None])

    liver = scan.region("liver", 40)
    for name, z in {"First slice": 0, "Last slice": -1}.items():
        left = _rms(usual[z] - clean[z], liver) / _rms(noisy[z] - clean[z], liver)
        yield Figure(f"{name}: noise left", 100 * left, "%", 45, 55)


def threshold_scores(denoise: Denoiser) -> Iterator[Figure]:
    """How much further from the truth a score is than the input's, in fiftieths of the score."""
    scan, rng = simulate(4, 256), np.random.default_rng(0)
    spacing_mm, (row, column) = (2.0, 0.7, 0.7), scan.centre("liver")
    plaques = [
        Lesion(Site(z, round(row + y), round(column + x)), diameter_mm, contrast_hu)
        for z, contrast_hu in ((0, 200), (3, 450))
        for y, x, diameter_mm in ((-7, -7, 2.5), (-7, 7, 3), (7, -7, 4), (7, 7, 5))
    ]
    lung = (scan.clean < LUNG_HU + 100) & ndimage.binary_fill_holes(scan.clean[2] > -200)
    region = insert_lesions(np.zeros_like(scan.clean), spacing_mm, plaques) > 1
    unit_noise = scan.noisy - scan.clean
    unit_noise /= unit_noise[lung].std()
    scores = {
        "Emphysema index": lambda hu: emphysema_index(hu, lung),
        "Agatston score": lambda hu: agatston_score(hu, region, spacing_mm),
    }
    losses, errors = {name: [] for name in scores}, []
    for grain, sigma_hu in product((0.7, 1.5), (10, 25, 60)):
        texture = ndimage.gaussian_filter(rng.normal(size=lung.shape), (0.5, grain, grain))
        truth = np.where(lung, -905 + 40 * texture / texture.std(), scan.clean)
        truth = insert_lesions(truth, spacing_mm, plaques)
        noisy = truth + sigma_hu * unit_noise
        result = denoise(noisy, spacing_mm)
        errors.append(100 * _rms(result - truth, lung) / _rms(noisy - truth, lung))
        for name, score in scores.items():
            right, before, after = (score(hu) for hu in (truth, noisy, result))
            losses[name].append(50 * (abs(after - right) - abs(before - right)) / right)
    for name, each in losses.items():
        yield Figure(f"{name}: further from the truth, worst of 6", max(each), "/50", at_most=1)
    yield Figure("Error in emphysema's texture, of the input's, worst", max(errors), "%", 0, 100)


def _rms(values: Floats | Doubles, where: Mask | bool = True) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float), where=where)))


CHECKS = {
    check.__name__: check
    for check in (detectability, noise_free, less_noise, strength, oddities, threshold_scores)
}
