"""The built-in losses. Each maps (y, z, parameter) to the value, slope and curvature in z."""

import math
from typing import Any

from fastgd.losses.elementary import erfcx, exp, exp_and_excess, log, log1p, log1p_of_fraction
from fastgd.losses.workspace import CURVATURE, SCORE, SLOPE, TARGET, VALUE, fields_of, own_field
from fastgd.runtime.jit import formula

Terms = tuple[float, float, float]
_ROOT_HALF, _NORMAL_PEAK = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)


def squared(y: float, z: float, _: float) -> Terms:
    residual = z - y
    return 0.5 * residual * residual, residual, 1.0


def huber(y: float, z: float, delta: float) -> Terms:
    residual = z - y
    slope = delta if residual > delta else (-delta if residual < -delta else residual)
    return slope * (residual - 0.5 * slope), slope, 1.0 if slope == residual else 0.0


def logistic(y: float, z: float, _: float) -> Terms:
    # All in terms of the less likely class, whose small probability keeps its digits.
    odds = exp(-abs(z))
    likely = 1.0 / (1.0 + odds)
    unlikely, seen = odds * likely, 1.0 - y if z > 0.0 else y
    slope = seen - unlikely if z > 0.0 else unlikely - seen
    return log1p_of_fraction(odds) + seen * abs(z), slope, unlikely * likely


def probit(y: float, z: float, _: float) -> Terms:
    side, distance = 1.0 if y > 0.5 else -1.0, abs(z)
    scaled = 0.5 * erfcx(_ROOT_HALF * distance)  # the smaller tail, over exp(-z²/2)
    bell, wrong = exp(-0.5 * z * z), side * z < 0.0
    tail = scaled * bell
    hazard = _NORMAL_PEAK / scaled if wrong else _NORMAL_PEAK * bell / (1.0 - tail)
    value = 0.5 * z * z - log(scaled) if wrong else log1p_of_fraction(tail / (1.0 - tail))
    # Far on the wrong side the hazard is all but the distance, so a series takes over.
    series = 1.0 - (1.0 - 6.0 / (z * z)) / (z * z)
    curvature = series if wrong and distance > 200.0 else hazard * (hazard + side * z)
    return value, -side * hazard, curvature


def cloglog(y: float, z: float, _: float) -> Terms:
    rate = exp(z)
    bounded = rate if rate < 1e3 else 1e3
    none, excess = exp_and_excess(-bounded)
    # The chance of an event, as a share of the rate, and what that lacks of 1.
    lack = excess / bounded if bounded > 1e-100 else 0.5 * bounded
    share = 1.0 - lack if bounded < 0.3 else (1.0 - none) / bounded
    value = -z - log(share) if bounded < 0.7 else log1p_of_fraction(none / (1.0 - none))
    if y > 0.5:
        return value, -none / share, none / share * (lack / share)
    return rate, rate, rate


def squared_hinge(y: float, z: float, _: float) -> Terms:
    side = 1.0 if y > 0.5 else -1.0
    short = 1.0 - side * z
    short = short if short > 0.0 else 0.0
    return short * short, -2.0 * side * short, 2.0 if short > 0.0 else 0.0


def pinball(y: float, z: float, quantile: float) -> Terms:
    slope = 1.0 - quantile if z > y else -quantile
    return slope * (z - y), slope, 0.0


def log_cosh(_: float, z: float, __: float) -> Terms:
    """The contrast by which independent components are found."""
    small = exp(-2.0 * abs(z))
    slope = (1.0 - small) / (1.0 + small)
    return abs(z) + log1p_of_fraction(small), slope if z > 0.0 else -slope, 1.0 - slope * slope


# The deviances work on t = log(mean / y), in which they do not cancel near a perfect fit.


def poisson(y: float, z: float, _: float) -> Terms:
    unit = y if y > 0.0 else 1.0
    ratio, excess = exp_and_excess(z - log(unit))
    mean = unit * ratio
    return y * excess if y > 0.0 else mean, mean - y, mean


def negative_binomial(y: float, z: float, alpha: float) -> Terms:
    if alpha == 0.0:
        return _poisson(y, z, alpha)
    bounded = z if z < 600.0 else 600.0  # beyond this the loss is a straight line
    mean, seen = exp(bounded), 1.0 + alpha * y
    spread = 1.0 + alpha * mean
    change = alpha * (mean - y) / seen
    ratio = log1p(change) if change > -0.5 else log(spread / seen)
    back = (y - mean) / (mean * seen + 1e-300)  # log1p(back) is the difference below, uncancelled
    rest = log1p(back) if -0.5 < back < 1.0 else ratio - bounded + log(y if y > 0.0 else 1.0)
    value = ratio / alpha + y * rest
    return value + (z - bounded) / alpha, (mean - y) / spread, mean / spread * (seen / spread)


def dispersion_slope(y: float, z: float, alpha: float) -> Terms:
    """As its value, the part of the likelihood's downward slope in α that has the mean in it."""
    mean = exp(z)
    x = alpha * mean
    series = 0.5 - x * (1 / 3 - x * (0.25 - x * (0.2 - x / 6)))
    bend = series if x < 1e-3 else (x - log1p(x)) / (x * x)
    return mean * (mean * bend + (y - mean) / (1.0 + x)), 0.0, 0.0


def gamma(y: float, z: float, _: float) -> Terms:
    ratio, excess = exp_and_excess(log(y) - z)
    return excess, 1.0 - ratio, ratio


def tweedie(y: float, z: float, power: float) -> Terms:
    one, two = 1.0 - power, 2.0 - power
    log_unit = log(y if y > 0.0 else 1.0)
    size = exp(two * log_unit)
    up, up_excess = exp_and_excess(two * (z - log_unit))
    down, down_excess = exp_and_excess(one * (z - log_unit))
    up, down = size * up, size * down if y > 0.0 else (y * down if y < 0.0 else 0.0)
    value = size * (up_excess / two - down_excess / one) if y > 0.0 else up / two - down / one
    value += 0.5 * y * y if power == 0.0 and y < 0.0 else 0.0  # only then is y a possible mean
    return value, up - down, two * up - one * down


def tweedie_identity(y: float, z: float, power: float) -> Terms:
    """Tweedie's deviance where the score is the mean itself, as scikit-learn offers it."""
    log_mean = log(z)
    value, slope, curvature = (
        _poisson(y, log_mean, power)
        if power == 1.0
        else (_gamma(y, log_mean, power) if power == 2.0 else _tweedie(y, log_mean, power))
    )
    return value, slope / z, (curvature - slope) / (z * z)


_poisson, _gamma, _tweedie = formula(poisson), formula(gamma), formula(tweedie)


def softmax_block(_: float, work: Any, rows: int, classes: int) -> None:
    """The log loss of three or more classes, on a whole block since it couples the outputs.

    The cost goes to the first output, and each score is replaced by its probability.
    """
    weight, label, top = own_field(), own_field(), own_field()
    value, own, others, first = own_field(), own_field(), own_field(), fields_of(0)
    for i in range(rows):
        weight[i], label[i], top[i] = work[i], work[first + TARGET + i], work[first + SCORE + i]
        value[i] = own[i] = others[i] = 0.0
    for output in range(1, classes):
        at = fields_of(output)
        for i in range(rows):
            z, highest = work[at + SCORE + i], top[i]
            top[i] = z if z > highest else highest
    for output in range(classes):
        at = fields_of(output)
        for i in range(rows):
            below, hit = top[i] - work[at + SCORE + i], label[i] == output
            share = exp(-below)
            work[at + SCORE + i] = share
            value[i] += below if hit else 0.0 * below
            own[i] += share if hit else 0.0
            others[i] += 0.0 if hit else share
    for i in range(rows):
        total = own[i] + others[i]
        lost = others[i] - (total - own[i])  # matters when the fit is near perfect
        top[i] = 1.0 / total
        value[i] = weight[i] * (value[i] + (log(total) + lost * top[i]))
    for output in range(classes):
        at = fields_of(output)
        for i in range(rows):
            chance, wrong, hit = (
                work[at + SCORE + i] * top[i],
                others[i] * top[i],
                label[i] == output,
            )
            work[at + SCORE + i], work[at + VALUE + i] = chance, 0.0
            work[at + SLOPE + i] = weight[i] * (-wrong if hit else chance)
            work[at + CURVATURE + i] = weight[i] * chance * (wrong if hit else 1.0 - chance)
    for i in range(rows):
        work[first + VALUE + i] = value[i]
