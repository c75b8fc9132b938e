"""ECG beat detection and classification for new patients. This is no medical device."""

from ._beats import cut_beats, find_beats, load_beats
from ._classifier import fit_classifier, load_model, save_model
from ._files import read_recording
from ._labelling import label_beats, plot_strip
from ._synthetic import make_recording

__all__ = [
    "cut_beats",
    "find_beats",
    "fit_classifier",
    "label_beats",
    "load_beats",
    "load_model",
    "make_recording",
    "plot_strip",
    "read_recording",
    "save_model",
]
