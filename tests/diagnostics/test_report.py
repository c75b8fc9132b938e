import numpy as np
import pytest
from support.diagnostics import NOISE, SEQUENCES, fit_on_sequences, fit_on_stream

from sklearn_esn import ES2N, EuSN, NVARTransformer, Update, diagnostics

WEAK_INPUT = {"input_scaling": 0.01, "bias_scaling": 0}


class SlowUpdate(Update):
    def terms(self, n_units):
        return 0.99 * np.eye(n_units), 0.01


def assert_only_problem(report, problem, hint):
    assert list(report.problems) == [problem]
    assert hint in report.problems[problem]
    assert problem.capitalize() in str(report)


@pytest.mark.parametrize(
    ("params", "problem", "hint"),
    [
        ({"spectral_radius": 2, **WEAK_INPUT}, "chaos", "Lower spectral_radius"),
        ({"spectral_radius": 1.3, "topology": "ring", **WEAK_INPUT}, "no echo state", "radius"),
        ({"update": EuSN()}, "no echo state", "Raise diffusion"),
        ({"leak_rate": 0.01}, "slow", "Raise leak_rate"),
        ({"spectral_radius": 0}, "no memory", "Raise spectral_radius"),
        ({"input_scaling": 30}, "saturation", "Lower input_scaling"),
        ({"input_scaling": 1e300}, "saturation", "Lower input_scaling"),
        ({"bias_scaling": 20}, "saturation", "Lower bias_scaling"),
        ({"input_scaling": 1e-7}, "no separation", "Raise input_scaling"),
        ({"input_scaling": 0}, "dead units", "input_scaling"),
        ({"input_density": 0.05, "density": 0.005}, "dead units", "Raise input_density"),
        ({"activation": "relu", "input_scaling": 0.01}, "dead units", "Lower bias_scaling"),
        ({"activation": "relu", "spectral_radius": 3}, "divergence", "spectral_radius"),
        ({"update": SlowUpdate()}, "slow", "let update carry over less"),
        ({"input_weights": np.full((100, 1), 30)}, "saturation", "size of input_weights"),
        ({"bias": 20}, "saturation", "Lower the size of bias"),
        (
            {"activation": "relu", "recurrent_weights": 3 * np.eye(100)},
            "divergence",
            "Lower the spectral radius of recurrent_weights",
        ),
    ],
)
def test_report_detects_stream_problem(params, problem, hint):
    assert_only_problem(diagnostics.report(fit_on_stream(**params), NOISE), problem, hint)


@pytest.mark.parametrize(
    ("params", "problem", "hint"),
    [
        ({"window": 1, "pooling": "last"}, "forgets the start", "pooling"),
        ({"input_scaling": 100}, "saturation", "Lower input_scaling"),
        ({"bias_scaling": 100}, "saturation", "Lower bias_scaling"),
    ],
)
def test_report_detects_sequence_problem(params, problem, hint):
    assert_only_problem(diagnostics.report(fit_on_sequences(**params), SEQUENCES), problem, hint)


def test_report_without_problems():
    for params in {}, {"update": ES2N()}, {"n_layers": 2}:
        assert diagnostics.report(fit_on_stream(**params), NOISE).problems == {}
    assert diagnostics.report(NVARTransformer().fit(NOISE), NOISE).problems == {}
    for params in {}, {"window": 25, "pooling": "last", "activation": "relu"}, {"update": EuSN()}:
        report = diagnostics.report(fit_on_sequences(**params), SEQUENCES)
        assert str(report).endswith("No problem found.")
