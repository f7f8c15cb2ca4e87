import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import orthogonal_mp

import quietct
from quietct.sparse.greedy import Hopeless
from quietct.sparse.pursuit import Coder
from scripts import textbook

both = pytest.mark.parametrize("pursuit", [quietct.omp, quietct.ormp])


def problem(n_signals=40, n_atoms=100, length=32, seed=0):
    rng = np.random.default_rng(seed)
    atoms = rng.standard_normal((n_atoms, length))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return np.float32(rng.standard_normal((n_signals, length))), np.float32(atoms)


def errors(signals, atoms, codes):
    return np.linalg.norm(signals - codes @ atoms, axis=1)


@both
@given(st.integers(1, 20), st.integers(6, 200), st.integers(8, 140), st.integers(1, 6))
def test_codes_equal_the_textbooks(pursuit, n_signals, n_atoms, length, max_atoms):
    signals, atoms = problem(n_signals, n_atoms, length)
    recursive = pursuit is quietct.ormp
    expected = [textbook.pursue(s, atoms, max_atoms, order_recursive=recursive) for s in signals]
    np.testing.assert_allclose(pursuit(signals, atoms, max_atoms).toarray(), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [({"max_atoms": 12}, {"n_nonzero_coefs": 12}), ({"max_error": 3}, {"tol": 9})],
)
def test_omp_equals_scikit_learns(ours, theirs):
    signals, atoms = problem()
    expected = orthogonal_mp(np.float64(atoms.T), np.float64(signals.T), **theirs).T
    np.testing.assert_allclose(quietct.omp(signals, atoms, **ours).toarray(), expected, atol=1e-4)


@both
def test_each_signal_stops_at_the_first_of_its_limits(pursuit):
    signals, atoms = problem()
    limits = np.linspace(0.5, 8, len(signals))
    codes = pursuit(signals, atoms, max_atoms=10, max_error=limits)
    expected = [
        textbook.pursue(signal, atoms, 10, limit, pursuit is quietct.ormp)
        for signal, limit in zip(signals, limits, strict=True)
    ]
    np.testing.assert_allclose(codes.toarray(), expected, atol=1e-4)
    assert {0, 10} < set(np.diff(codes.indptr))


@both
def test_a_planted_code_is_found_with_no_extra_atoms(pursuit):
    _, atoms = problem(length=64)
    planted = np.zeros((1, 100))
    planted[0, [3, 40, 99]] = 500, -200, 100
    codes = pursuit(planted @ atoms, atoms, max_atoms=20)
    assert codes.nnz == 3
    np.testing.assert_allclose(codes.toarray(), planted, atol=1e-2)


@both
def test_duplicate_dependent_and_zero_atoms_give_the_least_squares_fit(pursuit):
    signals, atoms = problem(n_atoms=6)
    crowded = np.vstack([atoms, atoms, -atoms[:2], atoms[:3] + atoms[3:], np.zeros((1, 32))])
    codes = pursuit(signals, crowded, max_atoms=18)
    best = np.linalg.lstsq(atoms.T, signals.T)[0].T
    assert np.diff(codes.indptr).max() == 6
    np.testing.assert_allclose(codes @ crowded, best @ atoms, atol=1e-4)


@both
def test_of_equal_atoms_the_first_is_chosen(pursuit):
    signals, atoms = problem()
    codes = pursuit(signals, np.vstack([atoms] * 3), max_atoms=8)
    assert codes.indices.max() < len(atoms)


@both
def test_enough_atoms_leave_no_residual(pursuit):
    signals, atoms = problem()
    left = errors(signals, atoms, pursuit(signals, atoms, max_error=0))
    assert (left < 1e-3 * np.linalg.norm(signals, axis=1)).all()


@both
def test_zero_signals_and_no_signals_have_empty_codes(pursuit):
    _, atoms = problem()
    assert pursuit(np.zeros((3, 32)), atoms, 5).nnz == 0
    assert pursuit(np.zeros((0, 32)), atoms, 5).shape == (0, 100)


def test_the_memory_layout_and_the_batch_do_not_change_a_bit():
    signals, atoms = problem(length=64)
    expected = quietct.omp(signals, atoms, 8).toarray()
    frozen = np.asfortranarray(np.float64(signals))
    frozen.flags.writeable = signals.flags.writeable = atoms.flags.writeable = False
    np.testing.assert_array_equal(quietct.omp(frozen, atoms, 8).toarray(), expected)
    np.testing.assert_array_equal(quietct.omp(signals[7:], atoms, 8).toarray(), expected[7:])


def test_the_norms_of_atoms_only_scale_their_weights():
    signals, atoms = problem()
    norms = np.geomspace(0.01, 100, len(atoms))
    scaled = quietct.omp(signals, atoms * norms[:, None], 5).toarray() * norms
    np.testing.assert_allclose(scaled, quietct.omp(signals, atoms, 5).toarray(), atol=1e-4)


def test_pursuit_above_noise_stops_at_the_floor_and_gives_up_on_a_hopeless_signal():
    signals = np.float32([[0, 0, 1, 0, 0], [9, 1, 0, 3, 0], [9, 8, 3, 0, 0], [9, 8, 5, 0, 0]])
    variances, floors = np.full((4, 1), 4, np.float32), np.ones((1, 5), np.float32)
    codes = Coder(np.eye(5)).code_above_noise(signals, 5, variances, floors, Hopeless(2, 4.0))
    assert codes.counts.tolist() == [0, 2, 3, 5]
    expected = [[0, 0, 0, 0, 0], [9, 0, 0, 3, 0], [9, 8, 3, 0, 0], [9, 8, 0, 0, 0]]
    np.testing.assert_allclose(codes.synthesize(np.eye(5, dtype=np.float32)), expected, atol=1e-5)


def test_synthesis_is_the_product_of_codes_and_atoms():
    signals, atoms = problem(length=70)
    codes = Coder(atoms).code(signals, 5)
    np.testing.assert_allclose(codes.synthesize(atoms), codes.to_csr(100) @ atoms, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_atoms": None}, "needs a limit"),
        ({"max_atoms": 0}, "max_atoms is 0"),
        ({"max_error": -1}, "none below 0"),
        ({"max_error": [1, 2]}, "one number or 40"),
        ({"signals": np.ones((4, 31))}, "31 values and atoms 32"),
        ({"signals": np.ones(32)}, "in 2-D"),
        ({"signals": np.full((1, 32), np.nan)}, "signal 0 holds NaN"),
        ({"dictionary": np.full((1, 32), np.inf)}, "dictionary holds NaN"),
    ],
)
def test_a_wrong_call_names_its_cause(change, message):
    signals, atoms = problem()
    with pytest.raises(ValueError, match=message):
        quietct.omp(**{"signals": signals, "dictionary": atoms, "max_atoms": 3} | change)
