"""Activation functions on SIMD vectors."""

from typing import Any

from ...._utils.jit import jit_inline
from . import vector as simd

TANH, RELU, IDENTITY, LOGISTIC, SOFTSIGN, PRODUCT = range(6)
ACTIVATION_CODES = dict(
    tanh=TANH, relu=RELU, identity=IDENTITY, logistic=LOGISTIC, softsign=SOFTSIGN, product=PRODUCT
)

# tanh(x) = x P(x²) / Q(x²), highest power first. These are the minimax fits in relative error
# (Remez exchange, 80 digits): 2.1e-8 on [0, 9] for float32 and 6.5e-17 on [0, 19] for float64.
# Beyond those limits, tanh rounds to 1.
LIMIT_32 = 9.0
LIMIT_64 = 19.0
# fmt: off
P_32 = (
    1.3419827457143834e-08, 2.0661266495159982e-05, 0.003498996319675619, 0.13383980479238575, 1.0
)
Q_32 = (7.804731609544989e-07, 0.0003291038765682242, 0.02589020730907172, 0.46717301961395336, 1.0)
P_64 = (
    2.5291810273378504e-23, 7.472941912197869e-19, 3.080604469064685e-15, 4.186251066289666e-12,
    2.446110016492797e-09, 6.839548141447233e-07, 9.366664714534776e-05, 0.005976403985276911,
    0.15181666972897098, 1.0,
)
Q_64 = (
    6.282137611021437e-21, 5.669233624092797e-17, 1.276160841513537e-13, 1.1143948833847053e-10,
    4.471108686481238e-08, 8.762102558262162e-06, 0.0008284996535506915, 0.03435973833937951,
    0.48515000306230377, 1.0,
)
# fmt: on


@jit_inline
def _evaluate_rational(x: Any, limit: float, p: tuple[float, ...], q: tuple[float, ...]) -> Any:
    """Return ``x P(x²) / Q(x²)``, with `x` clipped to ``[-limit, limit]``."""
    x = simd.maximum(simd.minimum(x, limit), -limit)
    square = simd.multiply(x, x)
    numerator = simd.multiply(x, simd.evaluate_polynomial(square, p))
    return simd.divide(numerator, simd.evaluate_polynomial(square, q))


@jit_inline
def _compute_tanh(x: Any) -> Any:
    """Return tanh to within a few ULP, and never outside [-1, 1]."""
    if simd.get_bit_width(x) == 32:
        ratio = _evaluate_rational(x, LIMIT_32, P_32, Q_32)
    else:
        ratio = _evaluate_rational(x, LIMIT_64, P_64, Q_64)
    return simd.maximum(simd.minimum(ratio, 1.0), -1.0)


@jit_inline
def apply_activation(code: int, x: Any) -> Any:
    """Apply the activation function with this `code`. That of `PRODUCT` is the identity."""
    if code == SOFTSIGN:
        return simd.divide(x, simd.add(simd.compute_abs(x), 1.0))
    if code == RELU:
        return simd.maximum(x, 0.0)
    if code != TANH and code != LOGISTIC:
        return x
    is_logistic = code == LOGISTIC
    tanh = _compute_tanh(simd.multiply(x, 0.5) if is_logistic else x)
    return simd.multiply_add(tanh, 0.5, 0.5) if is_logistic else tanh
