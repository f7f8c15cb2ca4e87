"""A frame of round atoms and long, thin ones, for finding spots and lines in noise.

An atom of reach h fades out 2h pixels from its middle. It is three atoms of half that reach laid
end to end, so each doubling of the length doubles the directions, halves the places along them and
costs the same: a fast Radon transform with tapered ends. As with curvelets, longer atoms point
more finely. Only atoms within 45 degrees of the columns are made here. The transposed image
has the rest.
"""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quietct.dtypes import Floats
from quietct.jit import kernel
from quietct.sparse.lanes import (
    aligned_zeros,
    filled,
    larger,
    largest,
    load,
    store,
    total,
    where_above,
)

# Reach 0 is the round atom, and reach 1 only a step on the way to reach 2.
REACHES = 0, 1, 2, 4, 8, 16
# The noise of an atom's response is taken as even within squares of this many pixels.
CELL = 32
# A hint is about one pixel, and says little of an atom that reaches further than this.
LONGEST_HINTED = 2
# An atom's middle, its reach, how many columns it moves in that many rows, and how far its
# response passes the bar, in units of the noise's `spread`.
FIND = np.dtype(
    [(name, np.int32) for name in ("row", "column", "reach", "lean")]
    + [(name, np.float32) for name in ("score", "spread")]
)
# How much of each pixel across a line belongs to it. The fourth is its middle.
_SECTION = np.array([0.35, 0.8, 1, 1, 1, 0.8, 0.35, 0], np.float32)
_WIDTH, _HALF = 8, 3
_NO_HINTS = np.zeros((0, 0), np.float32)

type Finds = NDArray[Any]
# Takes the responses (slope, row, column), with an empty cell on the left and right, and their
# reach. Gives the standard deviation that noise alone gives them, (slope, cell row, cell column).
Spreads = Callable[[Floats, int], Floats]


def search(
    image: Floats, bars: Mapping[int, float], spreads: Spreads, hints: Floats | None = None
) -> Finds:
    """The atoms whose response stands out of the noise, the best at each place.

    `bars` gives the reaches to try, and the standard deviations that each must pass. `hints`,
    (y, x), add to the short atoms' responses of the same sign.
    """
    found, responses = [], _framed(image, 0)[None]
    hinted = _NO_HINTS if hints is None else _framed(hints, "hints")
    _, height, width = responses.shape
    for turn, reach in enumerate(REACHES[: REACHES.index(max(bars)) + 1]):
        if reach:
            # Atoms stand on every row that is a multiple of their reach, and on even rows at most.
            longer = _SCRATCH.array(turn % 2, 2 * reach + 1, height // max(reach, 2), width)
            _lengthen(responses, longer)
            responses = longer
        if reach in bars:
            spread = spreads(responses, reach)
            hint = hinted if reach <= LONGEST_HINTED else _NO_HINTS
            found.append(_above(responses, spread, hint, bars[reach], reach))
    return best_first(found)


def best_first(parts: list[Finds]) -> Finds:
    """All the finds in one array, by falling score."""
    # NumPy joins plain numbers ten times as fast as records, and has a radix sort for 8 bits.
    finds = np.concatenate([part.view(np.int32) for part in parts]).view(FIND)
    ranks = (255 / (1 + finds["score"] / 4)).astype(np.uint8)
    return finds.take(np.argsort(ranks, kind="stable"))


def cell_middles(length: int) -> NDArray[np.intp]:
    """The pixel in the middle of each cell along an axis."""
    return np.minimum(np.arange(0, length, CELL) + CELL // 2, length - 1)


@cache
def atom_gains(reach: int, side: int) -> Floats:
    """(slope, y, x): the atoms' gains, at the frequencies of `numpy.fft.fftfreq(side)`."""
    if not reach:
        return np.ones((1, side, side), np.float32)
    short, slopes = atom_gains(reach // 2, side), np.arange(2 * reach + 1)
    left, right = (np.minimum(each // 2, len(short) - 1) for each in (slopes, slopes + 1))
    radians = 2 * np.pi * np.fft.fftfreq(side)
    phases = (reach * radians[:, None] + (slopes - reach)[:, None, None] * radians).astype("f4")
    return np.asarray((short[left] + short[right]) / 2 * (1 + np.cos(phases)))


@kernel
def take_out(image: Floats, finds: Finds, shares: Floats, noise_ratio: float) -> None:
    """Subtract from `image` a share of what runs along each find, in turn: a matching pursuit.

    That is the find's cross-section, averaged along it. It shrinks to nothing as its power falls to
    `noise_ratio` times the find's squared spread, so what one find has taken is not taken twice.
    """
    height, width = image.shape
    taper, columns = load(_SECTION, (0,), _WIDTH), np.empty(4 * REACHES[-1], np.intp)
    for n in range(len(finds)):
        find = finds[n]
        # A round atom is taken out as one of reach 1, whose heights add up to twice as much.
        reach, spread = max(find.reach, 1), find.spread * (1 if find.reach else 2)
        first, last = max(find.row - 2 * reach + 1, 0), min(find.row + 2 * reach, height)
        step, sums, energy = np.float32(1 / reach), filled(0, _WIDTH), np.float32(1e-9)
        for y in range(first, last):
            along = np.float32(y - find.row) * step
            x = columns[y - first] = int(np.floor(find.column + find.lean * along + 0.5)) - _HALF
            if 0 <= x <= width - _WIDTH:
                sums += load(image, (y, x), _WIDTH) * (2 - abs(along))
                energy += (2 - abs(along)) ** 2
        noise, power = noise_ratio * spread**2 * total(taper), total(taper * sums * sums)
        if power > noise:
            section = taper * sums * (shares[n] * (1 - (noise / power) ** 2) / energy)
            for y in range(first, last):
                x, along = columns[y - first], np.float32(y - find.row) * step
                if 0 <= x <= width - _WIDTH:
                    store(image, (y, x), load(image, (y, x), _WIDTH) - section * (2 - abs(along)))


class _Scratch(threading.local):
    """A thread's room for responses. glibc would map and clear fresh arrays for every search."""

    def __init__(self) -> None:
        self._rooms: dict[object, Floats] = {}

    def array(self, room: object, *shape: int) -> Floats:
        """An array that holds anything, and lasts until the same room is asked for again."""
        if len(self._rooms.get(room, ())) < prod(shape):
            self._rooms[room] = aligned_zeros(prod(shape))
        return self._rooms[room][: prod(shape)].reshape(shape)


_SCRATCH = _Scratch()


def _framed(image: Floats, room: object) -> Floats:
    """Filled up with zeros to whole cells, with one more on the left and on the right."""
    height, width = image.shape
    framed = _SCRATCH.array(room, height + -height % CELL, width + -width % CELL + 2 * CELL)
    framed[height:] = framed[:, :CELL] = framed[:, CELL + width :] = 0
    framed[:height, CELL : CELL + width] = image
    return framed


@kernel
def _lengthen(short: Floats, long: Floats) -> None:
    """Fill in the responses of the atoms of one reach, from those of half of it."""
    (kinds, short_rows, width), (slopes, rows, _) = short.shape, long.shape
    reach, step = slopes // 2, short_rows // rows
    apart = 1 if reach <= 2 else 2
    for slope in range(slopes):
        shift = slope - reach
        # An odd slope lies between two of the short atoms'.
        left, right = min(slope // 2, kinds - 1), min((slope + 1) // 2, kinds - 1)
        for row in range(rows):
            middle = row * step
            above, below = max(middle - apart, 0), min(middle + apart, short_rows - 1)
            up, down = (middle - above) / apart / 2, (below - middle) / apart / 2
            for x in (0, width - CELL):
                store(long, (slope, row, x), filled(0, CELL))
            for x in range(CELL, width - CELL, CELL):
                sums = filled(0, CELL)
                for kind in range(left, right + 1):
                    sums += load(short, (kind, middle, x), CELL)
                    sums += load(short, (kind, above, x - shift), CELL) * up
                    sums += load(short, (kind, below, x + shift), CELL) * down
                store(long, (slope, row, x), sums * (1 if left == right else 0.5))


@kernel
def _above(responses: Floats, spreads: Floats, hints: Floats, bar: float, reach: int) -> Finds:
    slopes, rows, _ = responses.shape
    _, cell_rows, cell_columns = spreads.shape
    step, scales = max(reach, 1), np.float32(1) / spreads
    found, count = np.empty(1024, FIND), 0
    scores, winners = np.zeros(CELL + 2, np.float32), np.empty(CELL, np.float32)
    for row in range(rows):
        y = row * cell_rows // rows
        for x in range(cell_columns):
            at = (x + 1) * CELL
            hint = load(hints, (row * step, at), CELL) if len(hints) else filled(0, CELL)
            bright, dark = larger(hint, 0), larger(0 - hint, 0)
            best = winner = filled(0, CELL)
            for slope in range(slopes):
                values = load(responses, (slope, row, at), CELL) * scales[slope, y, x]
                score = larger(bright + values, dark - values)
                winner, best = where_above(score, best, slope, winner), larger(score, best)
            if largest(best) <= bar:
                continue
            if count + CELL > len(found):
                found = np.concatenate((found, found))
            store(scores, (1,), best)
            store(winners, (0,), winner)
            # Only peaks along the row. One on the rim of two cells may be found twice.
            for lane in range(CELL):
                if scores[lane + 1] > max(bar, scores[lane], scores[lane + 2]):
                    find, slope = found[count], int(winners[lane])
                    find.row, find.column = row * step, x * CELL + lane
                    find.reach, find.lean = reach, slope - reach
                    find.score, find.spread = scores[lane + 1] - bar, spreads[slope, y, x]
                    count += 1
    return found[:count]
