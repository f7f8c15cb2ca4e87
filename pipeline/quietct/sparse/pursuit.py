"""Sparse coding of many signals over one dictionary. Signals and atoms are rows."""

from operator import index
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from quietct.dtypes import Doubles, Floats, Indices
from quietct.errors import InputError
from quietct.jit import kernel
from quietct.parallel import one_blas_thread
from quietct.sparse.greedy import Dictionary, Hopeless, pursue, workspace
from quietct.sparse.lanes import BLOCK, aligned_zeros, filled, in_blocks, load, store
from quietct.sparse.tally import count_coded

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The Gram matrix of this many atoms takes 1 GB.
MOST_ATOMS = 16384
_NO_NOISE = np.zeros((0, 0), np.float32)


def omp(
    signals: ArrayLike,
    dictionary: ArrayLike,
    max_atoms: int | None = None,
    max_error: ArrayLike | None = None,
) -> "csr_array":
    """Code signals by orthogonal matching pursuit (Pati, Rezaiifar and Krishnaprasad, 1993).

    Each step adds the atom most correlated with the residual. Pursuit also ends when no atom can
    lower the residual, so zero signals and duplicate or dependent atoms are safe.

    Args:
        signals: (signals, length).
        dictionary: (atoms, length). Atoms may have any norm.
        max_atoms: The most atoms in a code.
        max_error: Stop once the residual's norm (not its square) is this small: one number, or
            one for each signal. Give either limit or both.

    Returns:
        float32 codes of shape (signals, atoms), so that `codes @ dictionary` nears `signals`.
        A signal's code does not depend on the other signals.

    Raises:
        InputError: If no limit is given, the shapes disagree, a value is not finite, or there are
            more than 16,384 atoms.

    Examples:
        >>> omp([[3.0, 0.0, 0.5]], np.eye(3), max_error=1.0).toarray()
        array([[3., 0., 0.]], dtype=float32)
    """
    return _sparse_codes(signals, dictionary, max_atoms, max_error, order_recursive=False)


def ormp(
    signals: ArrayLike,
    dictionary: ArrayLike,
    max_atoms: int | None = None,
    max_error: ArrayLike | None = None,
) -> "csr_array":
    """Code signals by order-recursive matching pursuit (Cotter et al., 1999).

    Each step adds the atom that lowers the residual most, which costs a little more than `omp`
    and as a rule fits better. This is also known as orthogonal least squares.

    Args:
        signals: (signals, length).
        dictionary: (atoms, length). Atoms may have any norm.
        max_atoms: The most atoms in a code.
        max_error: Stop once the residual's norm (not its square) is this small: one number, or
            one for each signal. Give either limit or both.

    Returns:
        float32 codes of shape (signals, atoms), so that `codes @ dictionary` nears `signals`.

    Raises:
        InputError: As for `omp`.

    Examples:
        >>> atoms = np.array([[1.0, 0.0, 0.0], [1.0, 0.2, 0.0], [0.0, 1.0, 1.0]])
        >>> ormp([[2.0, -0.2, 0.0]], atoms, max_atoms=2).toarray().round(2)
        array([[ 3., -1.,  0.]], dtype=float32)
    """
    return _sparse_codes(signals, dictionary, max_atoms, max_error, order_recursive=True)


class Codes(NamedTuple):
    """The arrays of a CSR matrix, with each signal's atoms in the order of their choice."""

    starts: Indices
    chosen: Indices
    weights: Floats

    @property
    def counts(self) -> Indices:
        """How many atoms each signal uses."""
        return np.diff(self.starts)

    def synthesize(self, atoms: Floats) -> Floats:
        """`codes @ atoms`, for any rows that stand in the places of the dictionary's."""
        padded = _whole_blocks(atoms)
        signals = np.empty((len(self.starts) - 1, padded.shape[1]), np.float32)
        _synthesize(self, padded, signals)
        return np.ascontiguousarray(signals[:, : atoms.shape[1]])

    def to_csr(self, n_atoms: int) -> csr_array:
        from scipy.sparse import csr_array  # A tenth of a second that workers need not spend.

        shape = len(self.starts) - 1, n_atoms
        return csr_array((self.weights, self.chosen, self.starts), shape=shape)


class Coder:
    """A dictionary prepared for pursuit. Threads may share it.

    With `whitening`, a square matrix that signals and atoms are multiplied by, pursuit fits in the
    whitened space at no cost for each signal. `max_error` then has no meaning.
    """

    def __init__(
        self, dictionary: ArrayLike, order_recursive: bool = False, whitening: Doubles | None = None
    ) -> None:
        atoms = as_rows(dictionary, "dictionary").astype(np.float64)
        if not 0 < len(atoms) <= MOST_ATOMS:
            raise InputError(f"the dictionary has {len(atoms)} atoms: give 1 to {MOST_ATOMS}")
        if not np.isfinite(atoms).all():
            raise InputError("the dictionary holds NaN or infinity")
        self.n_atoms, self.length = atoms.shape
        if whitening is not None:
            atoms = atoms @ whitening
        norms = np.linalg.norm(atoms, axis=1)
        self._scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        atoms *= self._scales[:, None]
        # The rows that a signal is correlated with.
        self.probes = atoms if whitening is None else atoms @ whitening.T
        columns = in_blocks(self.probes.T)
        gram = aligned_zeros(columns.shape[1], columns.shape[1])
        gram[: self.n_atoms, : self.n_atoms] = atoms @ atoms.T
        self._dictionary = Dictionary(columns, gram, _NO_NOISE, order_recursive)

    def code(
        self, signals: ArrayLike, max_atoms: int | None = None, max_error: ArrayLike | None = None
    ) -> Codes:
        """Code `signals`, with the limits that `omp` describes."""
        rows = as_rows(signals, "signals")
        if rows.shape[1] != self.length:
            raise InputError(
                f"signals have {rows.shape[1]} values and atoms {self.length}: both must be rows"
            )
        most, limits = self._atom_limit(max_atoms, max_error), _error_limits(max_error, len(rows))
        return self._pursue(rows, most, limits, _NO_NOISE, self._dictionary)

    def code_above_noise(
        self, signals: Floats, max_atoms: int, variances: Floats, floors: Floats, hopeless: Hopeless
    ) -> Codes:
        """Code with the atoms whose squared correlation stands highest above `variances @ floors`.

        `variances` is (signal, kind of noise), and `floors` is (kind of noise, atom). Pursuit ends
        when no atom stands above its floor. A `hopeless` signal's code is filled up to `max_atoms`
        with weights of 0.
        """
        dictionary = self._dictionary._replace(floors=_whole_blocks(floors), hopeless=hopeless)
        return self._pursue(
            signals, max_atoms, _error_limits(0, len(signals)), variances, dictionary
        )

    def _pursue(
        self, rows: Floats, most: int, limits: Floats, variances: Floats, dictionary: Dictionary
    ) -> Codes:
        if len(rows) * most >= 2**31:
            raise InputError(f"{len(rows)} codes of {most} atoms are too many: code them in parts")
        starts = np.empty(len(rows) + 1, np.int32)
        chosen = np.empty(len(rows) * most, np.int32)
        weights = np.empty(len(rows) * most, np.float32)
        work, codes = workspace(len(dictionary.gram), most), (starts, chosen, weights)
        done = pursue(_whole_blocks(rows), limits, variances, dictionary, work, codes)
        if done < len(rows):
            raise InputError(f"signal {done} holds NaN, infinity or values too large for float32")
        count_coded(done)
        chosen, weights = chosen[: starts[-1]], weights[: starts[-1]]
        weights *= self._scales.take(chosen)
        return Codes(starts, chosen, weights)

    def _atom_limit(self, max_atoms: int | None, max_error: ArrayLike | None) -> int:
        rank = min(self.n_atoms, self.length)
        if max_atoms is None:
            if max_error is None:
                raise InputError("pursuit needs a limit: give max_atoms, max_error or both")
            return int(rank)
        if max_atoms < 1:
            raise InputError(f"max_atoms is {max_atoms}: give 1 or more")
        return int(min(index(max_atoms), rank))


def as_rows(values: ArrayLike, name: str) -> Floats:
    """A caller's matrix as float32, in the one memory layout that the kernels are compiled for."""
    array = np.asarray(values)
    if array.ndim != 2 or array.shape[1] == 0 or array.dtype.kind not in "fiub":
        raise InputError(f"{name} is {array.dtype} of shape {array.shape}: give real rows, in 2-D")
    return np.require(array, np.float32, ["C", "W", "A"])


@one_blas_thread()
def _sparse_codes(
    signals: ArrayLike,
    dictionary: ArrayLike,
    max_atoms: int | None,
    max_error: ArrayLike | None,
    order_recursive: bool,
) -> csr_array:
    coder = Coder(dictionary, order_recursive)
    return coder.code(signals, max_atoms, max_error).to_csr(coder.n_atoms)


def _error_limits(max_error: ArrayLike | None, count: int) -> Floats:
    limits = np.asarray(0 if max_error is None else max_error, np.float32)
    if limits.shape not in ((), (count,)) or not (limits >= 0).all():
        raise InputError(f"max_error must be one number or {count}, and none below 0")
    return np.full(count, limits, np.float32)


def _whole_blocks(rows: Floats) -> Floats:
    if rows.shape[1] % BLOCK:
        return in_blocks(rows)
    return np.require(rows, np.float32, ["C", "W", "A"])


@kernel
def _synthesize(codes: Codes, atoms: Floats, signals: Floats) -> None:
    starts, chosen, weights = codes
    for signal in range(len(signals)):
        for x in range(0, atoms.shape[1], BLOCK):
            values = filled(0, BLOCK)
            for entry in range(starts[signal], starts[signal + 1]):
                values += load(atoms, (chosen[entry], x), BLOCK) * weights[entry]
            store(signals, (signal, x), values)
