from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from support.anomalies import fit_detector, make_waves

from sklearn_esn._io.streams import parse_streams

X = make_waves(2048, n_channels=2)


@pytest.fixture(scope="module")
def model():
    return fit_detector(X[:1000])._model


def describe_window(signals):
    pooled = signals[:, :-2]
    statistics = [pooled.mean(axis=0), pooled.std(axis=0), pooled.max(axis=0), pooled.min(axis=0)]
    means = signals[:, 1:3].T.reshape(2, 16, -1).mean(axis=2)
    means -= means.mean(axis=1, keepdims=True)
    shapes = means / 4 / (means.var(axis=1, keepdims=True) + 1e-4) ** 0.25
    return np.concatenate([np.transpose(statistics).ravel(), shapes.ravel()])


def test_compute_curves_equals_numpy(model):
    curves, state = model.compute_curves(parse_streams(X), model.make_initial_state())
    assert_allclose(state.signals[:, 1:3], (X[-256:] - X[:1000].mean(0)) / X[:1000].std(0))
    residuals = np.linalg.norm(state.signals[:, -2:], axis=1)
    assert_allclose(curves.residuals[-256:], residuals, rtol=1e-6)
    references = model.references
    for index, window in enumerate(references.windows):
        descriptor = describe_window(state.signals[-window:]) * references.descriptor_weights[index]
        expected = [np.sqrt(np.mean(residuals[-3 * window // 4 : -window // 4] ** 2))]
        for component in range(3):
            dimensions = slice(*references.boundaries[component : component + 2])
            [distances] = cdist(
                [descriptor[dimensions]], references.descriptors[index, dimensions].T
            )
            isolation = references.isolations[index, component, distances.argmin()]
            expected.append(max(distances.min(), isolation))
        assert_allclose(state.curves[index], expected, rtol=1e-4)


def test_error_units_have_unit_variance_on_new_data(model):
    _, state = model.compute_curves(parse_streams(X), model.make_initial_state())
    assert_allclose(np.sqrt(np.mean(state.signals[:, -2:] ** 2, axis=0)), 1, atol=0.2)


def test_center_blocks_averages_the_windows_that_contain_a_block(model):
    blocks = np.random.default_rng(0).random((100, 3, 4), np.float32)
    blocks[:10] = np.nan
    centered = blocks.copy()
    model.references.center_blocks(centered)
    for row in (8, 50, 98):
        assert_allclose(centered[row, 0], np.nanmean(blocks[row : row + 4, 0], axis=0), rtol=1e-5)
    assert np.isnan(centered[6, 0]).all()


@pytest.mark.parametrize("field", ["windows", "shape_channels", "boundaries"])
def test_check_state_rejects_invalid_indices(model, field):
    model.check_state()
    references = replace(model.references, **{field: getattr(model.references, field) + 1})
    with pytest.raises(ValueError, match="Invalid model state"):
        replace(model, references=references).check_state()
