"""Training, saving and loading a beat classifier. The constants were chosen on MIT-BIH's DS1."""

__lazy_modules__ = ["pandas"]

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from .._sequence.classifier import ReservoirClassifier
from .._sequence.transformer import ReservoirTransformer
from .._utils.validation import import_optional
from ..datasets._wfdb import BEAT_CLASSES
from ._features import FEATURE_VERSION, extract_beat_features
from ._output import replace_atomically
from ._signal import preprocess_lead
from ._synthetic import draw_recording, draw_rhythm

N_SYNTHETIC_PATIENTS = 400
_SYNTHETIC_DURATIONS = (20, 340)  # seconds
_UNDERSAMPLING_FACTOR = 5  # of normal beats, which are frequent and similar; offset by their weight
_REAL_CLASS_WEIGHTS = {"N": _UNDERSAMPLING_FACTOR, "S": 2.5}
_SYNTHETIC_CLASS_WEIGHTS = {"N": 2 * _UNDERSAMPLING_FACTOR, "S": 2.0, "V": 2.0, "F": 16.0}
_SYNTHETIC_FS = 125  # Hz; half the cost of 250 Hz, and the lead is filtered at 35 Hz

_TRUSTED_TYPES = [  # the only ones, besides skops' defaults, that a model file may contain
    "sklearn_esn.ReservoirClassifier",
    "sklearn_esn.ReservoirTransformer",
    "sklearn_esn.ES2N",
    "sklearn_esn.EuSN",
    "sklearn_esn.IntrinsicPlasticity",
    "scipy.sparse._csr.csr_array",
]


class WeightedBeats(NamedTuple):
    """Training beats with their labels, patient ids and sample weights."""

    X: Any
    y: np.ndarray
    subjects: np.ndarray
    sample_weight: np.ndarray


def fit_classifier(
    X: Any,
    y: ArrayLike,
    subjects: ArrayLike,
    *,
    n_generated: int = N_SYNTHETIC_PATIENTS,
    random_state: int | np.random.RandomState | None = None,
) -> ReservoirClassifier:
    """Fit a classifier for the beats of new patients, as the command line interface does.

    The training data is augmented with synthetic patients, whose rhythms are more varied than those
    of a few dozen real ones. :doc:`/results/ecg` measures the gain.

    Parameters
    ----------
    X : DataFrame
        Beat features from `load_beats` or `cut_beats`.
    y : array-like of shape (beats,)
        "N", "S", "V", "F" or "Q".
    subjects : array-like of shape (beats,)
        The patient id of each beat. Probabilities are calibrated on held-out patients.
    n_generated : int, default=400
        Number of synthetic patients.
    random_state : int, RandomState instance or None, default=None
        Seeds the synthetic patients and the reservoir.

    Returns
    -------
    classifier : ReservoirClassifier
        For `label_beats` and `save_model`.

    Examples
    --------
    >>> from sklearn_esn.ecg import fit_classifier, load_beats
    >>> classifier = fit_classifier(*load_beats("mitdb"), random_state=0)  # doctest: +SKIP
    """
    rng = check_random_state(random_state)
    real_beats = prepare_real_beats(X, y, subjects)
    return fit_weighted_beats([real_beats, *generate_synthetic_beats(n_generated, rng)], rng)


def prepare_real_beats(X: Any, y: ArrayLike, subjects: ArrayLike) -> WeightedBeats:
    """Validate real patients' beats, undersample the normal ones, and upweight the rare S beats."""
    check_consistent_length(X, y, subjects)
    if not nw.dependencies.is_into_dataframe(X):
        raise ValueError(f"X must be a table from load_beats or cut_beats, not {type(X).__name__}.")
    if not isinstance(X, pd.DataFrame):  # it is concatenated with the synthetic beats, in pandas
        X = pd.DataFrame(nw.from_native(X, eager_only=True).to_dict(as_series=False))
    y = np.asarray(y).astype(str)
    if unknown := sorted(set(y.tolist()) - set(BEAT_CLASSES)):
        letters = ", ".join(BEAT_CLASSES)
        raise ValueError(f"y must hold the letters {letters}, but has {unknown[:5]}.")
    subjects = np.strings.add("real ", np.asarray(subjects).astype(str))
    return _undersample_and_weight(X, y, subjects, _REAL_CLASS_WEIGHTS)


def generate_synthetic_beats(
    n_patients: int, rng: np.random.RandomState, progress_bar: Callable[..., Any] = iter
) -> list[WeightedBeats]:
    """Return the training beats of each of `n_patients` synthetic patients."""
    patients = []
    for index in progress_bar(range(n_patients)):
        rhythm = draw_rhythm(rng)
        duration = rng.uniform(*_SYNTHETIC_DURATIONS)
        signal, peaks, y = draw_recording(rhythm, duration, _SYNTHETIC_FS, rng)
        lead = preprocess_lead(signal, _SYNTHETIC_FS)
        X = extract_beat_features(lead, lead.to_positions(peaks))
        subjects = np.full(len(y), f"generated {index}")
        patients.append(_undersample_and_weight(X, y, subjects, _SYNTHETIC_CLASS_WEIGHTS))
    return patients


def _undersample_and_weight(
    X: Any, y: np.ndarray, subjects: np.ndarray, class_weights: dict[str, float]
) -> WeightedBeats:
    is_normal = y == "N"
    mask = ~is_normal | (np.cumsum(is_normal) % _UNDERSAMPLING_FACTOR == 1)
    sample_weight = np.array([class_weights.get(label, 1.0) for label in y[mask]])
    return WeightedBeats(X[mask], y[mask], subjects[mask], sample_weight)


def fit_weighted_beats(
    datasets: list[WeightedBeats], rng: np.random.RandomState
) -> ReservoirClassifier:
    """Fit one classifier on the concatenation of `datasets`."""
    transformer = ReservoirTransformer(
        reservoir_size={"values": 64, "static": 1000},
        views={"values": 1, "static": 1},
        topology="ring",
        spectral_radius=0.4,
        leak_rate=(0.2, 1.0),
        pooling=("mean", "power", "roughness", "max"),
        segments=4,  # the position of a deviation within the beat is informative
    )
    return ReservoirClassifier(transformer, random_state=rng.randint(2**31 - 1)).fit(
        pd.concat([beats.X for beats in datasets], ignore_index=True),
        np.concatenate([beats.y for beats in datasets]),
        sample_weight=np.concatenate([beats.sample_weight for beats in datasets]),
        groups=np.concatenate([beats.subjects for beats in datasets]),
    )


def save_model(classifier: ReservoirClassifier, path: str | os.PathLike[str]) -> None:
    """Save a beat classifier with skops, for `load_model` and the command line option ``--model``.

    Parameters
    ----------
    classifier : ReservoirClassifier
        Fitted on the output of `cut_beats` or `load_beats`.
    path : str or path-like
        The file to write. If writing fails, an existing file is unchanged.
    """
    if not isinstance(classifier, ReservoirClassifier):
        raise TypeError(f"classifier must be a ReservoirClassifier, not {type(classifier)}.")
    check_is_fitted(classifier)
    content = {"beat_features": FEATURE_VERSION, "classifier": classifier}
    skops = import_optional("skops.io", "Saving a model")
    data = skops.dumps(content, compression=ZIP_DEFLATED)
    if untrusted := sorted(set(skops.get_untrusted_types(data=data)) - set(_TRUSTED_TYPES)):
        raise ValueError(
            f"classifier contains {untrusted}, which load_model does not trust. Fit it without "
            "those objects, or save it with skops.io.dump."
        )
    with replace_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(data)


def load_model(path: str | os.PathLike[str]) -> ReservoirClassifier:
    """Load a model written by `save_model` or by ``--save``. No code from the file is executed.

    Parameters
    ----------
    path : str or path-like
        The model file. A pickle is rejected.

    Returns
    -------
    classifier : ReservoirClassifier
        For `label_beats`.
    """
    skops = import_optional("skops.io", "Loading a model")
    data = Path(path).expanduser().read_bytes()
    hint = "Train one with: python -m sklearn_esn DIRECTORY --save MODEL"
    try:
        content = skops.loads(data, trusted=_TRUSTED_TYPES)
        version = content["beat_features"]
        classifier = content["classifier"]
    except Exception as error:  # skops raises many types for an unknown or corrupt file
        raise ValueError(f"{path} is not a heartbeat model ({error}). {hint}") from error
    if version != FEATURE_VERSION or not isinstance(classifier, ReservoirClassifier):
        raise ValueError(
            f"{path} holds a {type(classifier).__name__} for beat features of version {version}, "
            f"expected a ReservoirClassifier for version {FEATURE_VERSION}. {hint}"
        )
    return classifier
