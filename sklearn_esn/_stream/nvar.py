"""Nonlinear vector autoregression (next-generation reservoir computing)."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from .._base import atomic_fit
from .._engine import Network, make_delay_line
from .._io.streams import validate_streams
from .._utils.memory import check_memory
from .._utils.sklearn_compat import Interval, check_feature_names_in
from .._utils.validation import check_integers, make_invalid_state_error
from .transformer import BaseStreamTransformer

_BYTES_PER_UNIT = 1000  # memory estimate for building and running the network


class NVARTransformer(BaseStreamTransformer):
    """Transform a series, ``(steps, channels)``, to lags and their products, ``(steps, features)``.

    A nonlinear vector autoregression, or next-generation reservoir (Gauthier et al.), has no
    random weights. Its features at step t are the values::

        u[t], u[t - spacing], ..., u[t - (n_lags - 1) spacing]

    and their monomials up to `degree`, in the order of `PolynomialFeatures`. Before the first step
    `u` is 0, which is the training mean unless ``standardize_input=False``. It can be the
    `transformer` of any ``Stream*`` predictor, also in closed loop, and suits smooth systems with
    few channels and little noise.

    Parameters
    ----------
    n_lags : int, default=2
        The number of lags, including the current step.
    spacing : int, default=1
        The number of time steps between lags. Above 1, the state also contains the skipped steps,
        so a row of features is not a valid `initial_state`.
    degree : int, default=2
        The maximum degree of the monomials. 1 gives only the lags.
    standardize_input : bool, default=True
        Scale each channel to mean 0 and standard deviation 1 on the training data, ignoring
        isolated outliers, and clip later input to `input_bounds_`.
    missing : {"error", "carry"}, default="error"
        How NaN is handled. "carry" forward-fills it, with the channel's training mean before the
        first observed value.
    n_jobs : int or None, default=-1
        The number of threads. -1 uses every available core. Results do not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    lags_ : ndarray of shape (n_lags,)
        The delay of each lag, in steps.
    degree_ : int
        The degree in use.
    input_mean_, input_scale_ : ndarray of shape (channels,)
        ``u = (x - input_mean_) / input_scale_``.
    input_bounds_ : ndarray of shape (2, channels) or None
        The clipping bounds of `u`: its training range, extended by its width on each side. A
        channel that was constant is therefore ignored. None disables clipping.
    n_features_in_ : int
        The number of channels seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names of `X` in `fit`, if it had any.

    See Also
    --------
    StreamTransformer : The states of a random reservoir.

    Examples
    --------
    >>> from sklearn_esn import NVARTransformer
    >>> nvar = NVARTransformer(standardize_input=False)
    >>> nvar.fit_transform([[2.0], [3.0]])
    array([[2., 0., 4., 0., 0.],
           [3., 2., 9., 6., 4.]])
    >>> nvar.get_feature_names_out().tolist()
    ['x0[t]', 'x0[t-1]', 'x0[t] x0[t]', 'x0[t] x0[t-1]', 'x0[t-1] x0[t-1]']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseStreamTransformer._parameter_constraints,
        "n_lags": [Interval(Integral, 1, None, closed="left")],
        "spacing": [Interval(Integral, 1, None, closed="left")],
        "degree": [Interval(Integral, 1, None, closed="left")],
    }

    _network_attributes = (*BaseStreamTransformer._network_attributes, "lags_", "degree_")

    def __init__(
        self,
        n_lags: int = 2,
        *,
        spacing: int = 1,
        degree: int = 2,
        standardize_input: bool = True,
        missing: str = "error",
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.n_lags = n_lags
        self.spacing = spacing
        self.degree = degree
        self.standardize_input = standardize_input
        self.missing = missing
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the input scaling.

        Parameters
        ----------
        X : array-like of shape (steps, channels), or list of them
            The training series.
        y : ignored
            The features are unsupervised.

        Returns
        -------
        self : NVARTransformer
            The fitted transformer.
        """
        collection = validate_streams(self, X, reset=True)
        self.degree_ = int(self.degree)
        _check_size(int(self.n_lags) * collection.n_channels, int(self.spacing), self.degree_)
        self.lags_ = np.arange(self.n_lags) * int(self.spacing)
        self._fit_input_scaling(collection)
        return self

    def _find_linear_channels(self) -> np.ndarray:
        return np.full(len(self.input_mean_), self.degree_ == 1)

    def _build_network(self) -> Network:
        """Return a delay line, followed by one layer of product units for each degree above 1."""
        n_channels = len(self.input_mean_)
        lags = self.lags_.tolist()
        spacing = lags[1] if len(lags) > 1 else 1
        check_integers(1, spacing, self.degree_)
        if not lags or lags != list(range(0, len(lags) * spacing, spacing)):
            raise make_invalid_state_error()
        _check_size(len(lags) * n_channels, spacing, self.degree_)
        delay_line = make_delay_line(int(lags[-1]) + 1, self.input_mean_, self.input_scale_)
        assert delay_line.recurrent_weights is not None
        taps = (self.lags_[:, None] * n_channels + np.arange(n_channels)).ravel()

        # A product unit copies the weight rows of the tap that is its first factor. Its forward
        # weight selects its cofactor, which is a unit of the previous degree.
        n_units = delay_line.n_units
        source_rows = [np.arange(n_units)]
        cofactor_units = [np.empty(0, np.intp)]
        units_by_degree = [taps]
        for tap_indices, cofactor_indices in _iter_monomials(len(taps), self.degree_):
            source_rows.append(taps[tap_indices])
            cofactor_units.append(units_by_degree[-1][cofactor_indices])
            units_by_degree.append(n_units + np.arange(len(tap_indices)))
            n_units += len(tap_indices)
        rows = np.concatenate(source_rows)
        recurrent_weights = delay_line.recurrent_weights[rows]
        recurrent_weights.resize((n_units, n_units))
        product_units = np.arange(delay_line.n_units, n_units)
        product_layers = [(len(units), "product") for units in units_by_degree[1:]]
        entries = (np.ones(len(product_units)), (product_units, np.concatenate(cofactor_units)))
        network = Network(
            layers=(*delay_line.layers, *product_layers),
            input_weights=delay_line.input_weights[rows],
            recurrent_weights=recurrent_weights,
            forward_weights=sparse.csr_array(entries, shape=(n_units, n_units)),
            bias=np.zeros(n_units),
            gain=np.ones(n_units),
            output_units=np.concatenate(units_by_degree),
            is_contractive=True,
            **self._copy_standardization(),
        )
        network.check_state()
        return network

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return a name for each feature, such as ``x0[t-1]`` or ``x0[t] x2[t-1]``.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            The channel names, if `X` had none in `fit`.

        Returns
        -------
        names : ndarray of str
            One for each column of `transform`.
        """
        check_is_fitted(self)
        channels = check_feature_names_in(self, input_features)
        times = [f"t-{lag}" if lag else "t" for lag in self.lags_]
        names = [np.array([f"{name}[{time}]" for time in times for name in channels], dtype=object)]
        for tap_indices, cofactor_indices in _iter_monomials(len(names[0]), self.degree_):
            names.append(names[0][tap_indices] + " " + names[-1][cofactor_indices])
        return np.concatenate(names)


def _check_size(n_taps: int, spacing: int, degree: int) -> None:
    """Raise ValueError if the network for `n_taps` lagged values would not fit in memory."""
    n_features = math.comb(n_taps + degree, degree) - 1
    check_memory(
        min(n_features + n_taps * spacing, 10**18) * _BYTES_PER_UNIT,
        f"The monomials up to degree {degree} of {n_taps:,} lagged values",
        "Lower degree, n_lags or spacing, or use StreamTransformer.",
    )


def _iter_monomials(n_taps: int, degree: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each degree from 2, yield each monomial's first tap and its cofactor one degree lower."""
    tap_indices = np.arange(n_taps)
    for _ in range(degree - 1):
        starts = np.searchsorted(tap_indices, np.arange(n_taps))
        cofactor_indices = np.concatenate([np.arange(start, len(tap_indices)) for start in starts])
        tap_indices = np.arange(n_taps).repeat(len(tap_indices) - starts)
        yield tap_indices, cofactor_indices
