"""`exp` and `log` as branch-free polynomials, so that loops which call them are vectorised.

Each is accurate to about two units in the last place, and keeps IEEE's limits and NaN.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numpy.polynomial import chebyshev

from fastgd.runtime.jit import formula, intrinsic

# ln 2 in two parts. The first ends in zero bits, so its product with an exponent is exact.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = 1.9082149292705877e-10
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest whole number in the low bits
_SMALLEST_NORMAL = 2.0**-1022
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def _reinterpretation(source: Any, target: Any) -> Any:
    def reinterpret(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(reinterpret)


_bits = _reinterpretation(types.float64, types.int64)
_from_bits = _reinterpretation(types.int64, types.float64)


def _polynomial(coefficients: list[float]) -> Any:
    """An intrinsic for the polynomial, by Estrin's scheme: its chains are short."""

    def evaluate(_: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            power, flags = arguments[0], ["contract"]
            terms = [power.type(coefficient) for coefficient in coefficients]
            while len(terms) > 1:
                paired = [
                    builder.fadd(low, builder.fmul(high, power, flags=flags), flags=flags)
                    for low, high in zip(terms[::2], terms[1::2], strict=False)
                ]
                terms, power = paired + terms[2 * len(paired) :], builder.fmul(power, power)
            return terms[0]

        return types.float64(types.float64), emit

    return intrinsic(evaluate)


_exp_tail = _polynomial([1 / math.factorial(n) for n in range(2, 14)])
_atanh_tail = _polynomial([2 / n for n in range(3, 23, 2)])


@formula
def exp_and_excess(x: float) -> tuple[float, float]:
    """exp(x), and exp(x) - 1 - x without its cancellation near 0."""
    bounded = 710.0 if x > 710.0 else x
    bounded = -746.0 if bounded < -746.0 else bounded
    rounded = bounded * _LOG2_E + _ROUNDER
    whole = rounded - _ROUNDER
    rest = (bounded - whole * _LN2_HIGH) - whole * _LN2_LOW
    tail = rest * rest * _exp_tail(rest)
    # The power of two comes in halves, so that results near either limit come out right.
    exponent = _bits(rounded) - _bits(_ROUNDER)
    half = exponent >> 1
    power = (1.0 + (rest + tail)) * _from_bits((half + 1023) << 52)
    power *= _from_bits((exponent - half + 1023) << 52)
    return power, tail if whole == 0.0 else power - 1.0 - x


@formula
def exp(x: float) -> float:
    """e to the power x."""
    return exp_and_excess(x)[0]


@formula
def _log_near_one(excess: float, exponent: float) -> float:
    """log(2**exponent * (1 + excess)), for 1 + excess between √½ and √2."""
    ratio = excess / (2.0 + excess)
    series = ratio * ratio * _atanh_tail(ratio * ratio)
    return exponent * _LN2_HIGH + (excess - (ratio * (excess - series) - exponent * _LN2_LOW))


@formula
def log(x: float) -> float:
    """The natural logarithm of x."""
    tiny = x < _SMALLEST_NORMAL
    bits = _bits(x * 2.0**54 if tiny else x)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    excess = _from_bits(bits - (exponent << 52)) - 1.0
    whole = _from_bits(_bits(_ROUNDER) + exponent) - _ROUNDER
    result = _log_near_one(excess, whole - 54.0 if tiny else whole)
    result = result if x < math.inf else x
    return result if x > 0.0 else (-math.inf if x == 0.0 else math.nan)


@formula
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for x from 0 to 1, with full relative accuracy near 0."""
    large = x > 0.4142135623730951
    return _log_near_one(0.5 * x - 0.5 if large else x, 1.0 if large else 0.0)


@formula
def log1p(x: float) -> float:
    """log(1 + x), with full relative accuracy near 0."""
    whole = 1.0 + x
    return log(whole) + ((x - (whole - 1.0)) / whole if abs(x) < 0.5 else 0.0)


def _exact_erfcx(x: float) -> float:
    if x < 1.5:
        return math.erfc(x) * math.exp(x * x)
    fraction = x  # Laplace's continued fraction
    for term in range(200, 0, -1):
        fraction = x + term / 2 / fraction
    return 1 / (fraction * math.sqrt(math.pi))


def _erfcx_coefficients(degree: int = 23) -> list[float]:
    """(1 + 2x)·erfcx(x) is smooth in (x − 4)/(x + 4), as Shepherd and Laframboise (1981) show."""

    def values(points: Any) -> Any:
        return np.array([(1 + 2 * x) * _exact_erfcx(x) for x in 4 * (1 + points) / (1 - points)])

    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(values, degree)).tolist())


_erfcx_series = _polynomial(_erfcx_coefficients())


@formula
def erfcx(x: float) -> float:
    """exp(x²)·erfc(x), for x of at least 0."""
    return _erfcx_series((x - 4.0) / (x + 4.0)) / (1.0 + 2.0 * x)
