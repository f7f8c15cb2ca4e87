"""The kernel of OMP and ORMP, which works on correlations and the Gram matrix alone.

For each signal it keeps every atom's correlation with the residual, and with each direction of
an orthonormal basis of the chosen atoms. One pass over the atoms finds the new direction's row,
updates the correlations and scores the next choice. The weights come from one back-substitution.
"""

from typing import NamedTuple

import numpy as np

from quietct.dtypes import Floats, Indices
from quietct.jit import inlined, kernel
from quietct.sparse.lanes import (
    BLOCK,
    Lanes,
    aligned_zeros,
    filled,
    first_equal,
    largest,
    load,
    store,
    total,
    where_above,
)
from quietct.sparse.product import multiply

# Signals correlated together: their rows and one strip of the dictionary stay in cache.
BATCH = 16
# An atom with less of its energy than this outside the chosen ones' span is rounding error.
DEPENDENT = 4e-6
# So is a step that takes less than this share of the signal's energy.
NEGLIGIBLE = 1e-12


class Dictionary(NamedTuple):
    """Unit atoms as the kernel needs them, filled up with zeros to whole blocks."""

    columns: Floats  # (value, atom): a signal times this gives its correlations
    gram: Floats  # (atom, atom)
    floors: Floats  # (kind of noise, atom), as `Coder.code_above_noise` describes; may be empty
    order_recursive: bool


class Workspace(NamedTuple):
    """One call's scratch arrays."""

    correlations: Floats  # (signal, atom), with the residual
    floors: Floats  # (signal, atom), the squared correlation that noise could reach
    directions: Floats  # (step, atom), the atoms' coordinates in the orthonormal basis
    outside: Floats  # (atom,), the energy outside the basis
    scores: Floats  # (atom,)
    peaks: Floats  # (block,), the highest score in each block of atoms
    triangle: Floats  # (step, step), the chosen atoms' coordinates; the diagonal is inverted


def workspace(n_atoms: int, max_atoms: int) -> Workspace:
    """Scratch for a dictionary of `n_atoms`, a whole number of blocks."""
    return Workspace(
        aligned_zeros(BATCH, n_atoms),
        aligned_zeros(BATCH, n_atoms),
        aligned_zeros(max_atoms, n_atoms),
        aligned_zeros(n_atoms),
        aligned_zeros(n_atoms),
        aligned_zeros(n_atoms // BLOCK),
        aligned_zeros(max_atoms, max_atoms),
    )


@kernel
def pursue(
    signals: Floats,
    max_errors: Floats,
    variances: Floats,
    dictionary: Dictionary,
    work: Workspace,
    codes: tuple[Indices, Indices, Floats],
) -> int:
    """Fill the CSR arrays `codes`. Return how many signals came before one that is not finite."""
    columns, gram, unit_floors, order_recursive = dictionary
    correlations, floors, directions, outside, scores, peaks, triangle = work
    starts, chosen, weights = codes
    max_atoms = len(triangle)
    has_floors = len(unit_floors) > 0
    starts[0] = 0
    for signal in range(len(signals)):
        row = signal % BATCH
        if row == 0:
            multiply(signals[signal : signal + BATCH], columns, correlations)
            if has_floors:
                multiply(variances[signal : signal + BATCH], unit_floors, floors)
        energy = _energy(signals, signal)
        if not energy < np.inf:
            return signal
        enough, negligible = max_errors[signal] ** 2, NEGLIGIBLE * energy
        start, count = starts[signal], 0
        if energy > enough:
            for x in range(0, len(scores), BLOCK):
                correlation = load(correlations, (row, x), BLOCK)
                score = correlation * correlation
                if has_floors:
                    score = _above_floor(score, load(floors, (row, x), BLOCK))
                store(scores, (x,), score)
                peaks[x // BLOCK] = largest(score)
                if order_recursive:
                    store(outside, (x,), filled(1, BLOCK))

        while energy > enough:
            atom = _best(scores, peaks)
            if not scores[atom] > 0:
                break
            new_energy = gram[atom, atom]
            for step in range(count):
                triangle[count, step] = directions[step, atom]
                new_energy -= directions[step, atom] ** 2
            if not new_energy > DEPENDENT:
                break
            scale = np.float32(1) / np.sqrt(new_energy)
            coordinate = correlations[row, atom] * scale
            if coordinate**2 <= negligible:
                break
            triangle[count, count] = scale
            chosen[start + count], weights[start + count] = atom, coordinate
            count += 1
            if enough > 0:  # With no limit, rounding must not end the pursuit early.
                energy -= coordinate**2
            if count == max_atoms or energy <= enough:
                break

            for x in range(0, len(scores), BLOCK):
                direction = load(gram, (atom, x), BLOCK)
                for step in range(count - 1):
                    direction -= load(directions, (step, x), BLOCK) * triangle[count - 1, step]
                direction *= scale
                store(directions, (count - 1, x), direction)
                correlation = load(correlations, (row, x), BLOCK) - direction * coordinate
                store(correlations, (row, x), correlation)
                score = correlation * correlation
                if order_recursive:
                    left = load(outside, (x,), BLOCK) - direction * direction
                    store(outside, (x,), left)
                    score = where_above(left, 2 * DEPENDENT, score / left, 0)
                if has_floors:
                    score = _above_floor(score, load(floors, (row, x), BLOCK))
                store(scores, (x,), score)
                peaks[x // BLOCK] = largest(score)

        _back_substitute(triangle, weights, start, count)
        starts[signal + 1] = start + count
    return len(signals)


@inlined
def _energy(signals: Floats, signal: int) -> float:
    squares = filled(0, BLOCK)
    for x in range(0, signals.shape[1], BLOCK):
        values = load(signals, (signal, x), BLOCK)
        squares += values * values
    energy: float = total(squares)
    return energy


@inlined
def _above_floor(score: Lanes, floor: Lanes) -> Lanes:
    return where_above(score, floor, score / floor, 0)


@inlined
def _best(scores: Floats, peaks: Floats) -> int:
    """The first atom with the highest score."""
    best, peak = 0, peaks[0]
    for block in range(1, len(peaks)):
        best = block if peaks[block] > peak else best
        peak = max(peak, peaks[block])
    lane: int = first_equal(load(scores, (best * BLOCK,), BLOCK), peak)
    return best * BLOCK + lane % BLOCK


@inlined
def _back_substitute(triangle: Floats, weights: Floats, start: int, count: int) -> None:
    """Turn coordinates in the orthonormal basis into weights of the chosen atoms."""
    for step in range(count - 1, -1, -1):
        weight = weights[start + step] * triangle[step, step]
        weights[start + step] = weight
        for earlier in range(step):
            weights[start + earlier] -= weight * triangle[step, earlier]
