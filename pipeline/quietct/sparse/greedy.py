"""The kernel of OMP and ORMP, which works on correlations and the Gram matrix alone.

For each signal it keeps every atom's correlation with the residual, and with each direction of
an orthonormal basis of the chosen atoms. One pass over the atoms finds the new direction's row,
updates the correlations and scores the next choice. The weights come from one back-substitution.

The passes are bound by loads from the cache, and the choice between two passes by its latency.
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
    prefetch,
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
# Keeps the inverse of a floor of 0 finite.
LEAST_FLOOR = 1e-30
# The Gram matrix outgrows the nearer caches, so a row is asked for this many blocks ahead.
AHEAD = 2
LINE = 16  # values in a cache line


class Hopeless(NamedTuple):
    """Pursuit gives a signal up if, after so many `atoms`, the next one has over this `score`."""

    atoms: int = 0
    score: float = np.inf


class Dictionary(NamedTuple):
    """Unit atoms as the kernel needs them, filled up with zeros to whole blocks."""

    columns: Floats  # (value, atom): a signal times this gives its correlations
    gram: Floats  # (atom, atom)
    floors: Floats  # (kind of noise, atom), as `Coder.code_above_noise` describes; may be empty
    order_recursive: bool
    hopeless: Hopeless = Hopeless()


class Workspace(NamedTuple):
    """One call's scratch arrays."""

    correlations: Floats  # (signal, atom), with the residual
    floors: Floats  # (signal, atom), the squared correlation that noise could reach; then inverted
    directions: Floats  # (step, atom), the atoms' coordinates in the orthonormal basis
    outside: Floats  # (atom,), the energy outside the basis
    triangle: Floats  # (step, step), the chosen atoms' coordinates; the diagonal is inverted


def workspace(n_atoms: int, max_atoms: int) -> Workspace:
    """Scratch for a dictionary of `n_atoms`, a whole number of blocks."""
    return Workspace(
        aligned_zeros(BATCH, n_atoms),
        aligned_zeros(BATCH, n_atoms),
        # With an odd number of cache lines each, the rows do not crowd into the same cache sets.
        aligned_zeros(max_atoms, n_atoms + LINE),
        aligned_zeros(n_atoms),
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
    columns, gram, unit_floors, order_recursive, hopeless = dictionary
    correlations, floors, directions, outside, triangle = work
    starts, chosen, weights = codes
    max_atoms, n_atoms = len(triangle), len(gram)
    has_floors = len(unit_floors) > 0
    least, starts[0] = np.float32(has_floors), 0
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
        start, count, length = starts[signal], 0, 0
        best, peak = 0, np.float32(0)
        if energy > enough:
            for x in range(0, n_atoms, BLOCK):
                if order_recursive:
                    store(outside, (x,), filled(1, BLOCK))
                if has_floors:
                    store(floors, (row, x), 1 / (load(floors, (row, x), BLOCK) + LEAST_FLOOR))
                correlation = load(correlations, (row, x), BLOCK)
                floor = load(floors, (row, x), BLOCK)
                highest = largest(_scores(correlation, filled(1, BLOCK), floor, False, has_floors))
                best, peak = x if highest > peak else best, max(peak, highest)

        while peak > least:
            if count == hopeless.atoms and peak > hopeless.score:
                unused = slice(start + count, start + max_atoms)
                chosen[unused], weights[unused], length = 0, 0, max_atoms
                break
            correlation = load(correlations, (row, best), BLOCK)
            left, floor = load(outside, (best,), BLOCK), load(floors, (row, best), BLOCK)
            scores = _scores(correlation, left, floor, order_recursive, has_floors)
            atom = np.uintp(best + first_equal(scores, peak) % BLOCK)
            # Each pass starts where the last one ended, among the directions still in the cache.
            backward = count % 2 == 0
            x, stride = (n_atoms - BLOCK, -BLOCK) if backward else (0, BLOCK)
            for block in range(AHEAD):
                _prefetch_block(gram, atom, x + block * stride)
            # An unsigned index spares numba its check for negative ones.
            new, new_energy = np.uintp(count), gram[atom, atom]
            for step in range(new):
                triangle[new, step] = directions[step, atom]
                new_energy -= directions[step, atom] ** 2
            if not new_energy > DEPENDENT:
                break
            scale = np.float32(1) / np.sqrt(new_energy)
            coordinate = correlations[row, atom] * scale
            if coordinate**2 <= negligible:
                break
            triangle[new, new] = scale
            chosen[start + count], weights[start + count] = atom, coordinate
            count += 1
            if enough > 0:  # With no limit, rounding must not end the pursuit early.
                energy -= coordinate**2
            if count == max_atoms or energy <= enough:
                break

            peak = np.float32(0)
            for _ in range(n_atoms // BLOCK):
                _prefetch_block(gram, atom, x + AHEAD * stride)
                direction = load(gram, (atom, x), BLOCK)
                for step in range(new):
                    direction -= load(directions, (step, x), BLOCK) * triangle[new, step]
                direction *= scale
                store(directions, (new, x), direction)
                if order_recursive:
                    store(outside, (x,), load(outside, (x,), BLOCK) - direction * direction)
                correlation = load(correlations, (row, x), BLOCK) - direction * coordinate
                store(correlations, (row, x), correlation)
                left, floor = load(outside, (x,), BLOCK), load(floors, (row, x), BLOCK)
                highest = largest(_scores(correlation, left, floor, order_recursive, has_floors))
                # Of equal scores the first atom's wins, whichever way the pass runs.
                wins = (highest > peak) | (backward & (highest == peak))
                best, peak = x if wins else best, max(peak, highest)
                x += stride

        _back_substitute(triangle, weights, start, count)
        starts[signal + 1] = start + max(count, length)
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
def _scores(
    correlation: Lanes, outside: Lanes, floor: Lanes, order_recursive: bool, has_floors: bool
) -> Lanes:
    """How good a choice each atom of a block is."""
    score = correlation * correlation
    if order_recursive:
        score = where_above(outside, 2 * DEPENDENT, score / outside, 0)
    return score * floor if has_floors else score


@inlined
def _prefetch_block(gram: Floats, atom: np.uintp, x: int) -> None:
    for line in range(0, BLOCK, LINE):
        prefetch(gram, (atom, x + line))


@inlined
def _back_substitute(triangle: Floats, weights: Floats, start: int, count: int) -> None:
    """Turn coordinates in the orthonormal basis into weights of the chosen atoms."""
    for step in range(count - 1, -1, -1):
        weight = weights[start + step] * triangle[step, step]
        weights[start + step] = weight
        for earlier in range(step):
            weights[start + earlier] -= weight * triangle[step, earlier]
