"""Penalised logistic regression on top of given log odds, by which every part of a site model is fitted."""

import numpy as np
from scipy import special

_MOST_ITERATIONS = 60


def fit_softmax(
    inputs: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    penalty: float,
    *,
    has_bias: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit `softmax(offsets + inputs @ weights + bias)` to `targets`, with an L2 penalty on the weights.

    `inputs` is (rows, dim), `offsets` (rows, classes), and `targets` and `row_weights` are (rows,).
    Returns the weights, (dim, classes), and the bias, (classes,).
    """
    from scipy import optimize  # slow to import, and scoring does not need it

    (row_count, class_count), dim = offsets.shape, inputs.shape[1]
    true = np.arange(row_count), targets

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        table = flat.reshape(dim + 1, class_count)
        weights, bias = table[:-1], table[-1]
        log_shares = special.log_softmax(offsets + inputs @ weights.astype(inputs.dtype) + bias, axis=1)
        errors = np.exp(log_shares)
        errors[true] -= 1
        errors *= row_weights[:, None]
        loss = penalty / 2 * np.sum(weights**2) - row_weights @ log_shares[true]
        by_weight = (errors.T.astype(inputs.dtype) @ inputs).T + penalty * weights
        return loss, np.vstack([by_weight, errors.sum(axis=0) * has_bias]).ravel()

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
    start = np.zeros((dim + 1) * class_count)
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    table = found.x.reshape(dim + 1, class_count)
    return table[:-1], table[-1]


def fit_logistic(
    inputs: np.ndarray, offsets: np.ndarray, is_positive: np.ndarray, row_weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Do the same for two classes, where `offsets` is (rows,). Returns weights (dim,) and a bias."""
    both = np.column_stack([np.zeros(len(offsets)), offsets])
    # Each class takes half of the difference, which halves the penalty on it.
    weights, bias = fit_softmax(inputs, both, is_positive.astype(int), row_weights, 2 * penalty)
    return weights[:, 1] - weights[:, 0], float(bias[1] - bias[0])
