"""Line plots, laid out for the pages' SVG macro.

A plotting library takes longer to import than a whole report may take to make.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles
from quietct.quality.spectrum import Spectrum

# The plotting area, in the units of the SVG.
WIDTH, HEIGHT = 380, 180
MOST_POINTS = 1000

Curves = Mapping[str, tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True)
class Plot:
    """Ticks map a label to its place on the axis. `paths` and `dots` are by the curve's name."""

    x_label: str
    y_label: str
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    paths: dict[str, str]
    dots: dict[str, list[tuple[float, float]]]

    @classmethod
    def of(
        cls,
        x_label: str,
        y_label: str,
        curves: Curves,
        dots: Curves | None = None,
        least_top: float = 0,
    ) -> Self:
        """Both axes start at zero. A curve breaks where it is NaN."""
        points = {name: np.array(curve, float) for name, curve in curves.items()}
        tops = np.nan_to_num(np.hstack(list(points.values()))).max(axis=1)
        x_ticks, y_ticks = _ticks(tops[0], cover=False), _ticks(max(tops[1], least_top), cover=True)
        x_scale, y_scale = WIDTH / max(tops[0], x_ticks[-1]), HEIGHT / y_ticks[-1]

        def placed(x: ArrayLike, y: ArrayLike) -> Doubles:
            return np.array([np.multiply(x, x_scale), HEIGHT - np.multiply(y, y_scale)]).round(1)

        return cls(
            x_label,
            y_label,
            {f"{tick:g}": round(tick * x_scale, 1) for tick in x_ticks},
            {f"{tick:g}": round(HEIGHT - tick * y_scale, 1) for tick in y_ticks},
            {name: _path(*placed(*curve)) for name, curve in points.items()},
            {name: placed(*each).T.tolist() for name, each in (dots or {}).items()},
        )


def spectrum_plot(spectra: Mapping[str, Spectrum]) -> Plot:
    """With a dot on each curve's peak. It ends where each has 99% of its variance behind it."""
    curves = {name: spectrum.curve() for name, spectrum in spectra.items()}
    sums = [np.cumsum(frequencies * power) for frequencies, power in curves.values()]
    end = max(np.searchsorted(each, 0.99 * each[-1]) for each in sums) + 2
    curves = {name: (x[:end], y[:end]) for name, (x, y) in curves.items()}
    peaks = {name: ([spectra[name].peak_per_mm], [y.max()]) for name, (_, y) in curves.items()}
    return Plot.of("Spatial frequency (1/mm)", "Noise power (HU² mm²)", curves, peaks)


def _ticks(top: float, cover: bool) -> Doubles:
    top = top if top > 0 else 1.0
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(top / 6))
    step = steps[steps >= top / 6][0]
    # A curve may overshoot the top tick a little, as a TTF does 1.
    ticks: Doubles = step * np.arange(np.ceil(top / step - 0.15) + 1 if cover else top // step + 1)
    return ticks


def _path(x: Doubles, y: Doubles) -> str:
    every = -(-len(x) // MOST_POINTS)
    moves, drawing = [], False
    for across, down in zip(x[::every], y[::every], strict=True):
        if known := bool(np.isfinite(down)):
            # A stroke of no length shows a lone point as a dot.
            moves.append(f"L{across:.1f} {down:.1f}" if drawing else f"M{across:.1f} {down:.1f}h0")
        drawing = known
    return "".join(moves)
