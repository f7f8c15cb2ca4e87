import numpy as np
import pytest

import quietct

both = pytest.mark.parametrize("algorithm", ["ksvd", "mod"])


def planted(n_atoms=50, length=32, n_signals=3000):
    rng = np.random.default_rng(1)
    atoms = rng.standard_normal((n_atoms, length))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    chosen = rng.random((n_signals, n_atoms)).argsort(axis=1)[:, :3]
    signals = np.einsum("sk,skl->sl", rng.standard_normal((n_signals, 3)), atoms[chosen])
    return signals + 0.01 * rng.standard_normal(signals.shape), atoms


@both
def test_a_planted_dictionary_is_recovered(algorithm):
    signals, atoms = planted()
    learned = quietct.learn_dictionary(signals, 50, 3, algorithm, iterations=60)
    assert np.mean(np.abs(atoms @ learned.T).max(axis=1) > 0.99) >= 0.9


@both
def test_the_seed_decides_the_atoms(algorithm):
    signals, _ = planted(n_signals=200)
    first, again, other = (
        quietct.learn_dictionary(signals, 30, 3, algorithm, seed=seed) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@both
def test_unused_and_duplicate_atoms_are_replaced(algorithm):
    signals, atoms = planted()
    clones = np.repeat(atoms[:1], 50, axis=0)
    learned = quietct.learn_dictionary(signals, 50, 3, algorithm, initial=clones, iterations=3)
    assert np.abs(np.tril(learned @ learned.T, -1)).max() < 0.99
    assert len(set(quietct.omp(signals, learned, 3).indices)) == 50


@both
@pytest.mark.parametrize("signals", [np.zeros((50, 9)), np.ones((50, 9)), np.eye(9)[:2]])
def test_poor_signals_still_give_unit_atoms(algorithm, signals):
    learned = quietct.learn_dictionary(signals, 12, 2, algorithm)
    np.testing.assert_allclose(np.linalg.norm(learned, axis=1), np.ones(12), rtol=1e-5)


def test_an_unknown_algorithm_lists_the_known():
    with pytest.raises(ValueError, match="ksvd or mod"):
        quietct.learn_dictionary(np.eye(4), 4, 1, "pca")
