"""Speed of `LivePredictor.simulate` against copying and stepping a predictor."""

import copy
from functools import partial

import numpy as np
from timing import format_duration, measure_time, print_row

from sklearn_esn import StreamRegressor, StreamTransformer

N_ROLLOUTS = 1000
N_STEPS = 20
PARAMS = {"spectral_radius": 0.9, "leak_rate": 0.3, "input_scaling": 1.0, "bias_scaling": 1.0}


def copy_and_step(predictor, rollouts):
    return [copy.deepcopy(predictor).steps(rollout) for rollout in rollouts]


def main():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 2))
    y = np.tanh(X + np.roll(X, 1, axis=0))
    rollouts = rng.uniform(-1, 1, (N_ROLLOUTS, N_STEPS, 2))
    print_row("units, output_feedback", "simulate", "copy and steps", "speedup", label_width=24)
    for n_units in (100, 500):
        for feedback in (False, True, "changes"):
            transformer = StreamTransformer(n_units, random_state=0, **PARAMS)
            predictor = (
                StreamRegressor(transformer, 0.01, output_feedback=feedback).fit(X, y).live()
            )
            np.testing.assert_allclose(
                predictor.simulate(rollouts)[:3], copy_and_step(predictor, rollouts[:3]), atol=1e-8
            )
            seconds = min(measure_time(partial(predictor.simulate, rollouts)) for _ in range(3))
            baseline = measure_time(partial(copy_and_step, predictor, rollouts))
            durations = map(format_duration, (seconds, baseline))
            print_row(
                f"{n_units}, {feedback}", *durations, f"{baseline / seconds:.0f}x", label_width=24
            )


if __name__ == "__main__":
    main()
