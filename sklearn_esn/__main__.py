"""Command line interface that classifies heartbeats: ``python -m sklearn_esn [PATH] [OPTIONS]``."""

import argparse
import io
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from tqdm import tqdm

from ._sequence.transformer import ReservoirTransformer
from ._utils.validation import import_optional
from .datasets import load_heartbeats, make_heartbeats
from .ecg import _command
from .ecg._files import EDF_SUFFIXES, find_record
from .ecg._scores import print_scores

_TEST_FRACTION = 0.2  # of each class, held out for the test score
_SEED = 0


def main(argv: list[str] | None = None) -> None:
    """Run the command. Invalid input ends it with a one-line message and exit status 1."""
    options = _make_parser().parse_args(argv)
    try:
        _dispatch_mode(options)
    except (ValueError, OSError, ImportError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except KeyboardInterrupt:
        sys.exit(130)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m sklearn_esn",
        description="Classify heartbeats with an echo state network. This is no medical device.",
    )
    add = parser.add_argument
    add(
        "path",
        nargs="?",
        type=_to_path,
        help="a directory of annotated WFDB records to train or score on; with --model, a record "
        "(WFDB or EDF) or a CSV of samples to label; or a CSV with 187 values and a label per row "
        "to train and score on. If omitted, synthetic beats are used",
    )
    add("--save", type=_to_path, metavar="MODEL", help="save the model trained on a directory")
    add("--model", type=_to_path, help="label a recording, or score a directory, with this model")
    add("--lead", metavar="NAME", help="the signal or column to read (default: MLII, II, ECG, ...)")
    add("--fs", type=float, metavar="HZ", help="the sampling rate of a CSV of samples")
    add(
        "--output",
        type=_to_path,
        metavar="FILE",
        help="write the beats of the recording as a CSV, or as WFDB annotations (.qrs or .atr)",
    )
    add("--plot", type=_to_path, metavar="IMAGE", help="plot a labelled ten-second rhythm strip")
    add("--start", type=float, metavar="SECONDS", help="the start time of that strip")
    return parser


def _to_path(text: str) -> Path:
    return Path(text).expanduser()


def _dispatch_mode(options: argparse.Namespace) -> None:
    """Run the mode that the type of `options.path` and the other options select."""
    path = options.path
    record = None if path is None else find_record(path)
    if path is not None and not path.exists() and not record:
        raise FileNotFoundError(f"{path} does not exist. Pass a CSV file, a record or a directory.")
    _check_output_paths(options, record)

    flags = [name for name, value in vars(options).items() if value is not None and name != "path"]
    is_directory = path is not None and path.is_dir() and not record
    if is_directory and options.model is None:
        _check_flags(flags, ["lead", "save"], "training on a directory")
        _command.train_model(path, options.lead, options.save)
    elif is_directory:
        _check_flags(flags, ["lead", "model"], "scoring a directory with --model")
        _command.score_model(path, options.lead, options.model)
    elif path is not None and options.model is not None:
        allowed = ["fs", "lead", "model", "output", "plot", "start"]
        _check_flags(flags, allowed, "labelling a recording")
        _command.label_recording(options)
    elif record or flags or (path is not None and path.suffix.lower() in EDF_SUFFIXES):
        raise ValueError(
            "To train a model on annotated records, pass: DIRECTORY --save MODEL. To label a "
            "recording, pass: RECORDING --model MODEL --output beats.csv"
        )
    else:
        _classify_segmented_beats(path)


def _check_flags(flags: list[str], allowed: list[str], mode: str) -> None:
    if unsupported := [name for name in flags if name not in allowed]:
        raise ValueError(f"--{unsupported[0]} does not apply to {mode}. Omit it.")


def _check_output_paths(options: argparse.Namespace, record: Path | None) -> None:
    """Raise ValueError, before any work is done, if an output cannot or must not be written."""
    used_paths = [options.path, options.model]
    if record:
        files = [Path(f"{record}.{suffix}") for suffix in ("hea", "dat", "atr")]
        used_paths += filter(Path.exists, files)
    for path in filter(None, [options.save, options.output, options.plot]):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}. Pass a file in a directory that exists.")
        if path is options.output and path.suffix.lower() in (".xls", ".xlsx", ".ods"):
            raise ValueError(f"--output writes a CSV, not a workbook. Name it {path.stem}.csv.")
        if path.resolve() in {other.resolve() for other in filter(None, used_paths)}:
            raise ValueError(f"{path} is used twice, and would be overwritten. Pass another file.")
        used_paths.append(path)
    if options.start is not None and options.plot is None:
        raise ValueError("--start requires --plot, whose start time it sets. Add --plot strip.png.")
    if options.plot is not None:
        import_optional("matplotlib", "--plot", "matplotlib")


def _classify_segmented_beats(path: Path | None) -> None:
    """Train and score on a stratified split of a heartbeat CSV, or of synthetic beats."""
    if path is None:
        X, y = make_heartbeats(random_state=_SEED)
        print(f"Data: {len(y):,} generated beats. Pass a CSV or a record directory for real ones.")
    else:
        X, y = load_heartbeats(path)
        print(f"Data: {len(y):,} beats from {path}")
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) < 2:
        raise ValueError(f"Every beat has the label {classes[0]}. Add beats of another class.")
    if counts.max() < 2:
        raise ValueError("Each class has one beat, which leaves none to test on. Add more beats.")
    if (max_value := np.abs(X).max()) > np.finfo(np.float32).max:
        raise ValueError(f"The value {max_value:g} is too large for float32. Rescale the beats.")

    test = _draw_test_mask(y)
    print(f"Split: stratified by class, {(~test).sum():,} training and {test.sum():,} test beats")
    print("It splits beats, not patients: expect lower scores on new patients.", flush=True)
    for label in classes[counts == 1]:
        print(f"Class {label} has one beat, so it is trained on but not tested.")

    X = X.astype(np.float32)
    pipeline = _fit_pipeline(X[~test], y[~test])
    print_scores(y[test], pipeline.predict(X[test]), classes)


def _draw_test_mask(y: np.ndarray) -> np.ndarray:
    """Return a stratified test mask. `train_test_split` rejects rare classes and tiny datasets."""
    rng = np.random.default_rng(_SEED)
    is_test = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        indices = np.flatnonzero(y == label)
        if len(indices) > 1:
            n_test = max(1, round(_TEST_FRACTION * len(indices)))
            is_test[rng.choice(indices, n_test, replace=False)] = True
    return is_test


def _fit_pipeline(X: np.ndarray, y: np.ndarray) -> Pipeline:
    esn = ReservoirTransformer(random_state=_SEED, verbose=True)
    mlp = MLPClassifier(random_state=_SEED, verbose=True)
    with _EpochProgressBar(mlp.max_iter) as bar, redirect_stdout(bar), warnings.catch_warnings():
        # The progress bar already shows whether training reached `max_iter`.
        warnings.simplefilter("ignore", ConvergenceWarning)
        # The MLP converts KeyboardInterrupt to this warning, and would be scored partly trained.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            return Pipeline([("esn", esn), ("clf", mlp)]).fit(X, y)
        except UserWarning as warning:
            raise warning.__context__ or warning from None


class _EpochProgressBar(io.TextIOBase):
    """Text stream that shows MLPClassifier's per-epoch log, its only progress hook, as a bar."""

    def __init__(self, max_epochs: int) -> None:
        self._max_epochs = max_epochs
        self._bar: tqdm | None = None

    def write(self, text: str) -> int:
        if text.startswith("Iteration"):
            if self._bar is None:  # created late, so that it follows the reservoir's progress bar
                self._bar = tqdm(total=self._max_epochs, desc="Training the MLP", unit="epoch")
            self._bar.set_postfix_str(text.partition(", ")[2], refresh=False)
            self._bar.update()
        elif text.startswith("Training loss did not improve") and self._bar is not None:
            self._bar.total = self._bar.n
        return len(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        super().close()


if __name__ == "__main__":
    main()
