"""Estimator base classes, atomic fitting, and fitted attributes backed by a model's fields."""

import copy
import dataclasses
import functools
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self, cast

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from ._persistence import SerializableMixin
from ._utils.sklearn_compat import HasMethods, Interval, StrOptions

CLASS_WEIGHT_CONSTRAINT = [dict, StrOptions({"balanced", "sqrt"}), None]


class BaseESNEstimator(SerializableMixin, BaseEstimator):
    """Base class of all estimators in the package."""

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        # Uncached, inspecting the signature in every clone and check takes 20% of a small fit.
        return super()._get_param_names()

    def __copy__(self) -> Self:
        # The default implementation would serialize the state and validate it again.
        estimator_copy = object.__new__(type(self))
        estimator_copy.__dict__.update(self.__dict__)
        return estimator_copy


class BaseESNPredictor(BaseESNEstimator, metaclass=ABCMeta):
    """Base class of the estimators that consist of a transformer and a readout."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "transformer": [HasMethods(["fit", "transform"]), None],
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "fit_intercept": ["boolean"],
        "random_state": ["random_state"],
    }

    transformer: Any
    random_state: Any

    @abstractmethod
    def _make_default_transformer(self) -> Any:
        """Return the transformer that is used if ``transformer=None``."""

    def set_params(self, **params: Any) -> Self:
        """Set the parameters of this estimator.

        If `transformer` is None, setting ``transformer__<name>`` first sets `transformer` to the
        default transformer, so that its other parameters keep their values.

        Parameters
        ----------
        **params : dict
            Estimator parameters.

        Returns
        -------
        self : object
            This estimator.
        """
        has_nested_params = any(name.startswith("transformer__") for name in params)
        if has_nested_params and params.get("transformer", self.transformer) is None:
            params["transformer"] = self._make_default_transformer()
        return super().set_params(**params)

    def _make_transformer(self) -> Any:
        """Return the transformer to fit. A `FrozenEstimator` is not cloned, and ignores `fit`."""
        if isinstance(self.transformer, FrozenEstimator):
            return self.transformer
        if self.transformer is None:
            return self._propagate_random_state(self._make_default_transformer())
        return self._propagate_random_state(clone(self.transformer))

    def _propagate_random_state(self, estimator: Any) -> Any:
        """Set `random_state`, unless None, on `estimator` and its nested estimators."""
        if self.random_state is not None:
            names = [key for key in estimator.get_params() if key.split("__")[-1] == "random_state"]
            estimator.set_params(**dict.fromkeys(names, self.random_state))
        return estimator


def unwrap_frozen(estimator: Any) -> Any:
    """Return the estimator inside a `FrozenEstimator`, or any other `estimator` unchanged."""
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


def atomic_fit[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate a fit method to validate the parameters and to leave no changes if it raises.

    The method runs on a shallow copy, so it must rebind fitted attributes, never mutate them.
    """

    @functools.wraps(fit)
    def fit_copy(self: BaseESNEstimator, *args: Any, **kwargs: Any) -> BaseESNEstimator:
        self._validate_params()
        estimator_copy = copy.copy(self)
        fit(estimator_copy, *args, **kwargs)
        self.__dict__ = estimator_copy.__dict__
        return self

    return cast(Method, fit_copy)


class _NamedProperty(property):
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


def fitted_property(path: str, hint: str = "") -> Any:
    """Return a property for the nested field at `path`, such as ``"_model.readout.coef"``.

    Reading it raises AttributeError, ending with `hint`, if any part of `path` is absent or None.
    Assigning to it replaces the enclosing records with validated copies.
    """
    attribute, *fields = path.split(".")

    def get_value(estimator: BaseESNEstimator) -> Any:
        value = getattr(estimator, attribute)
        for field in fields:
            value = getattr(value, field, None)
        if value is None:
            message = f"This {type(estimator).__name__} has no {descriptor.name.strip('_')}_."
            raise AttributeError(f"{message} {hint}".rstrip())
        return value

    def set_value(estimator: BaseESNEstimator, value: Any) -> None:
        setattr(estimator, attribute, _replace_field(getattr(estimator, attribute), fields, value))

    descriptor = _NamedProperty(get_value, set_value)
    return descriptor


def _replace_field(record: Any, fields: list[str], value: Any) -> Any:
    """Return a validated copy of `record` with the nested field `fields` set to `value`."""
    if not fields:
        return value
    changes = {fields[0]: _replace_field(getattr(record, fields[0]), fields[1:], value)}
    is_tuple = isinstance(record, tuple)
    updated = record._replace(**changes) if is_tuple else dataclasses.replace(record, **changes)
    if hasattr(updated, "check_state"):
        updated.check_state()
    return updated
