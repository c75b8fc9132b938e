"""Encoding of categorical columns."""

import numpy as np
from numpy.typing import ArrayLike


def one_hot_encode(codes: np.ndarray, category_indices: ArrayLike, n_categories: int) -> np.ndarray:
    """Return the boolean ``(n_rows, n_categories)`` indicators of a factorized column.

    `codes` come from `pandas.factorize`, and ``category_indices[code]`` is the output column of a
    code. A missing value (code -1) or an unknown category (index -1) gives an all-False row.
    """
    return np.append(category_indices, -1)[codes, None] == np.arange(n_categories)
