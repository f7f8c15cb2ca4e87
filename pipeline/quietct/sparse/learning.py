"""Dictionary learning: pursuit, then an update of the atoms by K-SVD or MOD, in turn."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Floats, Indices
from quietct.errors import InputError
from quietct.jit import kernel
from quietct.parallel import one_blas_thread
from quietct.sparse.lanes import BLOCK, filled, in_blocks, load, store, total
from quietct.sparse.pursuit import MOST_ATOMS, Coder, Codes, as_rows

# Two atoms with a cosine above this are one atom (Aharon, Elad and Bruckstein, 2006).
DUPLICATE_COSINE = 0.99


@one_blas_thread()
def learn_dictionary(
    signals: ArrayLike,
    n_atoms: int,
    max_atoms: int | None = None,
    algorithm: Literal["ksvd", "mod"] = "ksvd",
    *,
    max_error: ArrayLike | None = None,
    iterations: int = 10,
    seed: int = 0,
    initial: ArrayLike | None = None,
    order_recursive: bool = False,
) -> Floats:
    """Learn atoms in which the signals are sparse.

    After each update, unused and duplicate atoms give way to what the codes miss most.

    Args:
        signals: (signals, length).
        n_atoms: The size of the dictionary.
        max_atoms: The most atoms in a signal's code.
        algorithm: "ksvd" refits each atom with its weights, by one step of the power method
            (Rubinstein, Zibulevsky and Elad, 2008). "mod" solves for all atoms at once (Engan,
            Aase and Husøy, 1999).
        max_error: The residual's norm at which a signal's code is enough. Give either limit
            or both, as for `omp`.
        iterations: Rounds of pursuit and update.
        seed: Picks the signals that the atoms start from.
        initial: (n_atoms, length) atoms to start from instead.
        order_recursive: Code by ORMP rather than OMP.

    Returns:
        float32 atoms of unit norm, (n_atoms, length).

    Raises:
        InputError: If no limit is given, a shape or the algorithm is wrong, or a value is not
            finite.

    Examples:
        >>> signals = [[2.0, 0.0], [5.0, 0.0], [0.0, 1.0], [0.0, 3.0]]
        >>> atoms = learn_dictionary(signals, n_atoms=2, max_atoms=1)
        >>> sorted(np.abs(atoms).round().tolist())
        [[0.0, 1.0], [1.0, 0.0]]
    """
    rows = as_rows(signals, "signals")
    if algorithm not in _UPDATES:
        raise InputError(f"there is no algorithm {algorithm!r}: choose ksvd or mod")
    if not 0 < n_atoms <= MOST_ATOMS:
        raise InputError(f"n_atoms is {n_atoms}: give 1 to {MOST_ATOMS}")
    if not len(rows) or not np.isfinite(rows).all():
        raise InputError("signals must be one or more rows, with no NaN or infinity")
    rng = np.random.default_rng(seed)
    if initial is None:
        atoms = _new_atoms(rows[rng.permutation(len(rows))[: 2 * n_atoms]], n_atoms, rng)
    else:
        given = as_rows(initial, "initial")
        if given.shape != (n_atoms, rows.shape[1]):
            raise InputError(f"initial has shape {given.shape}: give {(n_atoms, rows.shape[1])}")
        atoms = _new_atoms(given, n_atoms, rng)

    for _ in range(iterations):
        codes = Coder(atoms, order_recursive).code(rows, max_atoms, max_error)
        atoms, residuals = _UPDATES[algorithm](rows, atoms, codes)
        _replace_idle(atoms, codes, residuals, rng)
    return atoms


def _new_atoms(candidates: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The first `count` candidates that are not zero, and random atoms if those are too few."""
    usable = candidates[candidates.any(axis=1)][:count]
    extra = rng.standard_normal((count - len(usable), candidates.shape[1]))
    atoms = np.concatenate([usable, extra])
    return np.asarray(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), np.float32)


def _replace_idle(atoms: Floats, codes: Codes, residuals: Floats, rng: np.random.Generator) -> None:
    unused = np.bincount(codes.chosen, minlength=len(atoms)) == 0
    duplicate = np.tril(np.abs(atoms @ atoms.T) > DUPLICATE_COSINE, -1)[:, ~unused].any(axis=1)
    idle = np.flatnonzero(unused | duplicate)
    if idle.size:
        worst = np.argsort(-np.einsum("ij,ij->i", residuals, residuals), kind="stable")
        atoms[idle] = _new_atoms(residuals[worst[: idle.size]], idle.size, rng)


def _update_by_mod(signals: Floats, atoms: Floats, codes: Codes) -> tuple[Floats, Floats]:
    weights = codes.to_csr(len(atoms)).astype(np.float64)
    normal = (weights.T @ weights).toarray()
    # Solving for the change, with a slight ridge, leaves rarely used atoms where they are.
    np.fill_diagonal(normal, normal.diagonal() * (1 + 1e-6) + (normal.diagonal() == 0))
    change = np.linalg.solve(normal, weights.T @ (signals - codes.synthesize(atoms)))
    moved = (atoms + change).astype(np.float32)
    residuals = signals - codes.synthesize(moved)
    return moved / np.linalg.norm(moved, axis=1, keepdims=True), residuals


def _update_by_ksvd(signals: Floats, atoms: Floats, codes: Codes) -> tuple[Floats, Floats]:
    length = atoms.shape[1]
    moved, residuals = in_blocks(atoms), in_blocks(signals - codes.synthesize(atoms))
    # A radix sort, which NumPy has for 16 bits.
    by_atom = np.argsort(codes.chosen.astype(np.int16), kind="stable")
    users = np.repeat(np.arange(len(signals), dtype=np.int32), codes.counts)[by_atom]
    starts = np.searchsorted(codes.chosen[by_atom], np.arange(len(atoms) + 1)).astype(np.int32)
    _refit_atoms(moved, residuals, starts, users, codes.weights[by_atom])
    return moved[:, :length].copy(), residuals[:, :length]


@kernel
def _refit_atoms(
    atoms: Floats, residuals: Floats, starts: Indices, users: Indices, weights: Floats
) -> None:
    """Fit each atom in turn, and its weights, to what its users lack without it."""
    length = atoms.shape[1]
    fitted = np.empty(length, np.float32)
    for atom in range(len(atoms)):
        entries = range(starts[atom], starts[atom + 1])
        usage = 0.0
        for entry in entries:
            usage += weights[entry] ** 2
        if usage == 0:
            continue
        squares = filled(0, BLOCK)
        for x in range(0, length, BLOCK):
            values = load(atoms, (atom, x), BLOCK)
            for entry in entries:
                values += load(residuals, (users[entry], x), BLOCK) * (weights[entry] / usage)
            store(fitted, (x,), values)
            squares += values * values
        scale = 1 / np.sqrt(total(squares))
        for entry in entries:
            user, products = users[entry], filled(0, BLOCK)
            for x in range(0, length, BLOCK):
                lacking = load(residuals, (user, x), BLOCK)
                lacking += load(atoms, (atom, x), BLOCK) * weights[entry]
                store(residuals, (user, x), lacking)
                products += lacking * load(fitted, (x,), BLOCK)
            weight = total(products) * scale * scale
            for x in range(0, length, BLOCK):
                left = load(residuals, (user, x), BLOCK) - load(fitted, (x,), BLOCK) * weight
                store(residuals, (user, x), left)
        for x in range(0, length, BLOCK):
            store(atoms, (atom, x), load(fitted, (x,), BLOCK) * scale)


_UPDATES = {"ksvd": _update_by_ksvd, "mod": _update_by_mod}
