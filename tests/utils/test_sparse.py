import copy

import numpy as np
import pytest
from scipy import sparse
from support.inputs import TABLE, replace_value

from sklearn_esn import StreamTransformer


@pytest.mark.parametrize("matrix_class", [sparse.csr_array, sparse.csc_matrix, sparse.bsr_array])
@pytest.mark.parametrize("parameter", ["recurrent_weights", "input_weights", "bias"])
def test_fit_rejects_malformed_sparse_parameter(matrix_class, parameter):
    matrix = matrix_class(np.ones((1 if parameter == "bias" else 2, 2)))
    for attribute, value in [("indices", 10**6), ("indices", -1), ("indptr", 10**6)]:
        malformed = copy.copy(matrix)
        setattr(malformed, attribute, replace_value(getattr(matrix, attribute), -1, value))
        with pytest.raises(ValueError, match=f"{parameter} is a malformed"):
            StreamTransformer(2, **{parameter: malformed}).fit(TABLE[:, :2])
