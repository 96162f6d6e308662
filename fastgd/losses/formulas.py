"""The built-in losses. Each maps (y, z, parameter) to the value, slope and curvature in z."""

from typing import Any

from fastgd.losses.elementary import exp, exp_and_excess, log, log1p_of_fraction
from fastgd.losses.workspace import CURVATURE, SCORE, SLOPE, TARGET, VALUE, fields_of, own_field
from fastgd.runtime.jit import formula

Terms = tuple[float, float, float]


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


# The deviances work on t = log(mean / y), in which they do not cancel near a perfect fit.


def poisson(y: float, z: float, _: float) -> Terms:
    unit = y if y > 0.0 else 1.0
    ratio, excess = exp_and_excess(z - log(unit))
    mean = unit * ratio
    return y * excess if y > 0.0 else mean, mean - y, mean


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
