"""Pursuit as the textbooks give it, in float64: the oracle for the fast kernel."""

import numpy as np


def pursue(signal, atoms, max_atoms, max_error=0.0, order_recursive=False):
    """The dense code of one signal over unit atoms."""
    signal, atoms = np.float64(signal), np.float64(atoms)
    chosen, weights, residual = [], [], signal
    while len(chosen) < max_atoms and np.linalg.norm(residual) > max_error:
        scores = np.abs(atoms @ residual)
        if order_recursive and chosen:
            basis = np.linalg.qr(atoms[chosen].T).Q
            outside = np.linalg.norm(atoms - atoms @ basis @ basis.T, axis=1)
            scores = np.where(outside > 1e-7, scores / np.maximum(outside, 1e-7), 0)
        chosen.append(scores.argmax())
        weights = np.linalg.lstsq(atoms[chosen].T, signal)[0]
        residual = signal - weights @ atoms[chosen]
    code = np.zeros(len(atoms))
    code[chosen] = weights
    return code
