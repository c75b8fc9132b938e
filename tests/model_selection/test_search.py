import numpy as np

from sklearn_esn._model_selection.search import run_coordinate_search, select_spans


def test_select_spans_respects_step_mask():
    step_mask = np.arange(10_000) // 1000 == 7
    spans = select_spans(np.array([4000, 6000]), max_steps=400, n_spans=4, step_mask=step_mask)
    assert spans == [(1, start, start + 100) for start in (3000, 3300, 3600, 3900)]


def test_run_coordinate_search_finds_minimum():
    def compute_losses(params):
        return np.full(3, 1.0 + (params["a"] - 7) ** 2 + (params["b"] - 2) ** 2)

    grids = {"a": range(10), "b": range(10)}
    best_params = run_coordinate_search(grids, [{"a": 0, "b": 9}], compute_losses, n_trials=50)
    assert best_params == {"a": 7, "b": 2}
