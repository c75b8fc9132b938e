"""The base class of the displays."""

from abc import ABC, abstractmethod
from typing import Any, Self


class BaseDisplay(ABC):
    """Base class of the displays. `plot` sets the attributes `ax_` and `figure_`."""

    @abstractmethod
    def _add_artists(self, ax: Any, name: str | None, style: dict[str, Any]) -> None:
        """Add the artists to `ax` and label it."""

    def plot(self, ax: Any = None, *, name: str | None = None, **style: Any) -> Self:
        """Plot the stored values.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or None, default=None
            The axes to plot on. None creates a new figure.
        name : str or None, default=None
            The legend label, for several displays on the same axes.
        **style
            Line properties, such as `color` or `linewidth`.

        Returns
        -------
        self : object
            This display.
        """
        from matplotlib import cbook, lines, pyplot

        self.ax_ = pyplot.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._add_artists(self.ax_, name, cbook.normalize_kwargs(style, lines.Line2D))
        if self.ax_.get_legend_handles_labels()[0]:
            self.ax_.legend()
        return self
