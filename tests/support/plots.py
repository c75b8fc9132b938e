"""Input data and figure inspection for the tests of the displays."""

import numpy as np

X = np.random.default_rng(0).normal(size=(300, 2))


def get_legend_labels(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]
