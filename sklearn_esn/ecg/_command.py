"""The modes of the command line interface that work on recordings: train, score and label."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold
from tqdm import tqdm

from ..datasets._wfdb import get_subject_ids, list_records
from . import _classifier
from ._beats import load_multilead_beats
from ._files import read_beat_labels, read_recording
from ._labelling import label_lead, plot_strip
from ._output import replace_atomically, write_labels
from ._scores import match_beats, print_scores_by_patient
from ._summary import format_summary

_SEED = 0
_MAX_FOLDS = 3  # of the cross-validation over subjects
_MAX_LEADS = 2  # a second lead augments the data: the same beats with other morphology and noise
_DISCLAIMER = "This is no medical device: do not base a diagnosis or a treatment on these labels."


def train_model(directory: Path, lead: str | None, model_path: Path | None) -> None:
    """Cross-validate by patient, and save a model fitted on all patients to `model_path`."""
    progress_bar = partial(tqdm, desc="Reading records", unit="record", leave=False)
    X, y, subjects, is_primary = load_multilead_beats(directory, lead, _MAX_LEADS, progress_bar)
    n_subjects = len(set(subjects))
    print(f"Data: {is_primary.sum():,} beats of {n_subjects} subject(s), cut from {directory}")
    if n_subjects < 2 and model_path is None:
        raise ValueError("Scores by patient need two patients, got 1. Add records, or pass --save.")
    rng = np.random.RandomState(_SEED)
    synthetic_beats = _classifier.generate_synthetic_beats(
        _classifier.N_SYNTHETIC_PATIENTS, rng, partial(tqdm, desc="Generating", unit="patient")
    )

    def fit_rows(rows: Any) -> Any:
        real_beats = _classifier.prepare_real_beats(X.iloc[rows], y[rows], subjects[rows])
        return _classifier.fit_weighted_beats([real_beats, *synthetic_beats], rng)

    n_folds = min(_MAX_FOLDS, n_subjects) if n_subjects > 1 else 0
    y_pred = np.empty_like(y)
    with tqdm(total=n_folds + (model_path is not None), desc="Training", unit="fit") as bar:
        if model_path is not None:
            _classifier.save_model(fit_rows(slice(None)), model_path)
            bar.update()
        for train, test in GroupKFold(n_folds).split(y, groups=subjects) if n_folds else []:
            test = test[is_primary[test]]
            y_pred[test] = fit_rows(train).predict(X.iloc[test])
            bar.update()

    if n_folds:
        print(f"Split: by patient, in {n_folds} folds, at the annotated peaks")
        print_scores_by_patient(y[is_primary], y_pred[is_primary], subjects[is_primary])
    else:
        print("One patient leaves none to test on, so there are no scores.")
    if model_path is not None:
        print(f"\nSaved the model of all {n_subjects} subject(s) as {model_path}\n{_DISCLAIMER}")


def score_model(directory: Path, lead: str | None, model_path: Path) -> None:
    """Label each record from its signal alone, and score the labels against its annotations."""
    classifier = _classifier.load_model(model_path)
    records = list_records(directory)
    label_pairs = []
    for record in tqdm(records, desc="Labelling", unit="record", leave=False):
        if not Path(f"{record}.atr").exists():
            raise ValueError(
                f"A directory is scored against its annotations, but {record}.atr does not exist. "
                f"To label that record, pass {record}.hea instead of the directory."
            )
        signal, fs, _ = read_recording(f"{record}.hea", lead=lead)
        peaks, y_true = read_beat_labels(record, len(signal), fs)
        try:
            labels = label_lead(classifier, signal, fs, verbose=False).labels
            label_pairs.append(match_beats(peaks, y_true, labels, fs))
        except ValueError as error:
            raise ValueError(f"Record {record}: {error}") from None
    print(f"Data: {len(records)} record(s) of {directory}, labelled from the bare signal")
    print("The scores hold for new patients only if the model was not trained on these.")
    subjects = np.repeat(get_subject_ids(records), [pairs.shape[1] for pairs in label_pairs])
    y_true, y_pred = np.hstack(label_pairs)
    print_scores_by_patient(y_true, y_pred, subjects)


def label_recording(options: Namespace) -> None:
    """Label the recording `options.path`, print a summary, and write the output files."""
    classifier = _classifier.load_model(options.model)
    signal, fs, lead = read_recording(options.path, options.fs, options.lead)
    minutes = len(signal) / fs / 60
    print(f"Data: {minutes:,.1f} minutes of {lead} at {fs:g} Hz, from {options.path}", flush=True)
    labels, notes = label_lead(classifier, signal, fs, verbose=True)
    print(*format_summary(labels, classifier.classes_), *notes, sep="\n")
    if options.output is not None:
        write_labels(labels, fs, options.output)
        print(f"Wrote the labels to {options.output}")
    if options.plot is not None:
        figure = plot_strip(signal, fs, labels, start=options.start).figure
        with replace_atomically(options.plot) as temporary_path:
            figure.savefig(temporary_path)
        print(f"Drew a strip in {options.plot}")
    print(_DISCLAIMER)
