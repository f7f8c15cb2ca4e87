"""Searching a slice's removed layer, place by place, for spots and lines that the result has lost.

It knows nothing of the method or its model: each atom is judged against the spread of that same
atom's responses nearby.
"""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Floats, Indices, Mask
from quietct.filters import blur, convolve, halve, transposed
from quietct.jit import kernel
from quietct.sparse import ridges
from quietct.sparse.lanes import filled, larger, load, total
from quietct.sparse.ridges import CELL

# In standard deviations of the scan's noise, which by itself reaches about 5 in a slice.
LEAST_SCORE = 4.5
REACHES = 0, 4, 8, 16
# The finds that are kept for a slice, and how many pixels apart they lie at least.
MOST_FINDS, APART = 12, 24
# Whole-HU rounding, and changes too small to see, never count.
VISIBLE_HU = 0.5
AIR_HU, TISSUE_HU = -950, -400
# An edge that is this many times as strong in the result as the layer is around it is not lost.
SURVIVES = 4.0
# Streaks raise the spread in a cell, up to this many times the usual. More than that is anatomy.
MOST_SPREAD = 1.7
# The blurs, in pixels, between which detail is looked for.
FINEST, COARSEST = 0.65, 2.5
# A layer with less of the noise than this is judged as if it had that much.
LEAST_SHARE = 0.1
_SAMPLED = 4
_NEIGHBOURS = np.full(3, 1 / 3, np.float32)


class Find(NamedTuple):
    """A place in the removed layer, and how many standard deviations it stands out of the noise."""

    row: int
    column: int
    score: float


def search_removed(before: Floats, after: Floats, padding: Mask) -> list[Find]:
    """The worst finds in the body in one slice, the worst first."""
    if padding.any():
        before, after = (np.where(padding, np.float32(AIR_HU), hu) for hu in (before, after))
    found = _search_scale(before, after)
    # A large lesion raises the level that it is judged against, so it is sought in a smaller image.
    small = (halve(halve(hu)) for hu in (before, after))
    for row, column, score in _search_scale(*small):
        if all(np.hypot(4 * row - y, 4 * column - x) >= APART for y, x, _ in found):
            found.append(Find(4 * row, 4 * column, score))
    return sorted(found, key=lambda find: -find.score)[:MOST_FINDS]


def _search_scale(before: Floats, after: Floats) -> list[Find]:
    layer = before - after
    removed, kept, smooth = blur(layer, FINEST), blur(after, FINEST), blur(after, COARSEST)
    body = _body(smooth)
    if not body.any():
        return []

    def in_body(image: Floats) -> Floats:
        return image[::_SAMPLED, ::_SAMPLED][body]

    # The finest grain is nearly all noise, and shows how much of that the layer holds.
    gone, left = (
        _median(np.abs(in_body(a) - in_body(b))) for a, b in ((layer, removed), (after, kept))
    )
    level, least = blur(np.abs(removed), 10), left * LEAST_SHARE + 1e-6
    share = max(gone, least) / (max(gone, least) + left)
    np.maximum(level, max(_median(in_body(level)), VISIBLE_HU, least), out=level)
    rows, columns, scores = _search(removed / level, LEAST_SCORE / share)
    rows, columns = rows.clip(max=len(layer) - 1), columns.clip(max=layer.shape[1] - 1)
    if len(scores):
        at = rows, columns
        detail = blur(np.abs(kept - smooth), 1.5)[at] / (SURVIVES * level[at])
        scores *= share * body[rows // _SAMPLED, columns // _SAMPLED] / (1 + detail**2)
    found: list[Find] = []
    while len(found) < MOST_FINDS and scores.max(initial=0) > LEAST_SCORE:
        worst = scores.argmax()
        row, column = int(rows[worst]), int(columns[worst])
        found.append(Find(row, column, round(float(scores[worst]), 1)))
        scores[np.hypot(rows - row, columns - column) < APART] = 0
    return found


def _body(smooth: Floats) -> Mask:
    """At every `_SAMPLED`-th pixel: off the slice's edge, and not in the air or a blanket in it."""
    coarse = smooth[::_SAMPLED, ::_SAMPLED].copy()
    body = np.zeros(coarse.shape, bool)
    body[1:-1, 1:-1] = coarse[1:-1, 1:-1] > AIR_HU + 1
    body[surroundings(coarse)] = False
    return body


@kernel
def surroundings(hu: Floats) -> Mask:
    """The spaces that reach the slice's edge and are mostly air. A crop's lung is denser."""
    height, width = hu.shape
    seen, around = np.zeros(hu.shape, np.bool_), np.zeros(hu.shape, np.bool_)
    space = np.empty((hu.size, 2), np.intp)
    for y, x in np.ndindex(height, width):
        if (0 < y < height - 1 and 0 < x < width - 1) or seen[y, x] or hu[y, x] >= TISSUE_HU:
            continue
        space[0, 0], space[0, 1], seen[y, x] = y, x, True
        filled_to, size, airy = 0, 1, 0
        while filled_to < size:
            row, column = space[filled_to, 0], space[filled_to, 1]
            filled_to, airy = filled_to + 1, airy + (hu[row, column] <= AIR_HU + 1)
            for v, u in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
                if 0 <= v < height and 0 <= u < width and not seen[v, u] and hu[v, u] < TISSUE_HU:
                    space[size, 0], space[size, 1], seen[v, u] = v, u, True
                    size += 1
        for n in range(size if 2 * airy > size else 0):
            around[space[n, 0], space[n, 1]] = True
    return around


def _search(layer: Floats, bar: float) -> tuple[Indices, Indices, Floats]:
    """The rows, columns and scores of the atoms that pass `bar`."""
    bars = dict.fromkeys(REACHES, bar)
    upright, lying = (ridges.search(each, bars, _spreads) for each in (layer, transposed(layer)))
    rows = np.concatenate([upright["row"], lying["column"]])
    columns = np.concatenate([upright["column"], lying["row"]])
    return rows, columns, bar + np.concatenate([upright["score"], lying["score"]])


def _spreads(responses: Floats, reach: int) -> Floats:
    magnitudes = convolve(_mean_magnitudes(responses, reach), _NEIGHBOURS).transpose(2, 0, 1)
    # The layer is in units of its level, so only a cell from which nothing went is near 0.
    usual = _median(magnitudes[magnitudes >= magnitudes.max() / 4]) + 1e-3
    spreads = magnitudes.clip(usual, MOST_SPREAD * usual) * np.float32(np.sqrt(np.pi / 2))
    return np.ascontiguousarray(spreads)


def _median(values: Floats) -> float:
    """NumPy sorts in a third of the time that its own median takes."""
    return float(np.sort(values)[len(values) // 2])


@kernel
def _mean_magnitudes(responses: Floats, reach: int) -> Floats:
    slopes, rows, width = responses.shape
    depth = CELL // max(reach, 1)
    means = np.empty((rows // depth, width // CELL - 2, slopes), np.float32)
    for slope, y, x in np.ndindex(slopes, *means.shape[:2]):
        sums = filled(0, CELL)
        for row in range(y * depth, (y + 1) * depth):
            values = load(responses, (slope, row, (x + 1) * CELL), CELL)
            sums += larger(values, 0 - values)
        means[y, x, slope] = total(sums) / (depth * CELL)
    return means
