"""What the rest of the library knows about a loss, and the built-in ones."""

import dataclasses
import inspect
import math
import numbers
import uuid
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fastgd.losses import formulas, likelihoods
from fastgd.losses.compiled import block_loss
from fastgd.losses.links import LINKS, Link

_keys: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class Family(NamedTuple):
    """What is known of a formula beyond its values. The defaults are for a user's own."""

    #: Whether the loss can fall for ever as a score grows.
    may_separate: bool = True
    #: For a likelihood, whether its dispersion is "fixed" at 1 or has to be "estimated".
    dispersion: str | None = None
    #: Whether real data usually varies as the likelihood says. Counts vary far more.
    trusted: bool = False
    #: Whether the curvature depends on y, so that its expected value differs from the observed.
    curvature_has_y: bool = False
    #: As in `likelihoods.py`, if the likelihood has a closed form.
    saturated: Callable[..., Any] | None = None
    #: A score at which its endless tails are well under way, and their slopes have not underflowed.
    far: float = 30.0
    #: Whether, if it is convex, moving a score by t changes its curvature by at most eᵗ times.
    self_concordant: bool = False


_FAMILIES = {
    "squared": Family(False, "estimated", trusted=True, saturated=likelihoods.normal),
    "huber": Family(False),
    "squared_hinge": Family(False),
    "pinball": Family(False),
    "probit": Family(True, "fixed", trusted=True, saturated=likelihoods.binomial),
    "cloglog": Family(True, "fixed", trusted=True, saturated=likelihoods.binomial, far=5.0),
    "negative_binomial": Family(
        True, "fixed", True, True, likelihoods.negative_binomial, self_concordant=True
    ),
    "logistic": Family(True, "fixed", True, False, likelihoods.binomial, self_concordant=True),
    "softmax_block": Family(True, "fixed", trusted=True, saturated=likelihoods.categorical),
    "poisson": Family(True, "fixed", saturated=likelihoods.poisson, self_concordant=True),
    "gamma": Family(False, "estimated", True, True, likelihoods.gamma, self_concordant=True),
    "tweedie": Family(True, "estimated", curvature_has_y=True, self_concordant=True),
}


_CLASSIFIERS = ("logistic", "probit", "cloglog", "squared_hinge")


def _absent() -> None:
    """Stands for a formula that was not saved."""


def _key_of(formula: Callable[..., Any]) -> str:
    if formula.__module__ == formulas.__name__:
        return formula.__name__
    return _keys.setdefault(formula, uuid.uuid4().hex)


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss of your own, which runs in the fused loop like a built-in one.

    Args:
        formula: `formula(y, z)` returns the loss of a score z, its slope and its curvature, for
            numbers y and z. It is compiled by Numba. With a third argument, it gets `parameter`.
        link: "identity", "log", "logit", "probit" or "cloglog": `predict` gives its inverse.
        parameter: A number that can change without compiling again.
        name: What models call the loss. The formula's name by default.
        y_range: The least and the greatest y allowed.
    """

    formula: Callable[..., Any]
    link: str = "identity"
    parameter: float = 0.0
    name: str = ""
    y_range: tuple[float, float] = (-math.inf, math.inf)
    #: Whether a fit estimates the parameter, and a quantile for each output if there are several.
    is_estimated: bool = dataclasses.field(default=False, kw_only=True)
    quantiles: tuple[float, ...] = dataclasses.field(default=(), kw_only=True)
    key: str = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        formula = getattr(self.formula, "py_func", self.formula)
        if not inspect.isfunction(formula):
            raise TypeError(f"a loss's formula must be a function of (y, z), not {formula!r}")
        if self.link not in LINKS:
            raise ValueError(f"link must be one of {', '.join(LINKS)}, not {self.link!r}")
        derived = {
            "formula": formula,
            "name": self.name or formula.__name__,
            "parameter": float(self.parameter),
            "key": _key_of(formula),
        }
        for field, value in derived.items():
            object.__setattr__(self, field, value)

    @classmethod
    def without_formula(cls, name: str, link: str, parameter: float) -> Loss:
        """What a saved model knows of a user's own loss."""
        return cls(_absent, link, parameter, name)

    def __repr__(self) -> str:
        shown = ", ".join(f"{own:g}" for own in self.quantiles or [self.parameter] if own)
        return f"{self.name}({shown})" if shown else self.name

    @property
    def is_squared(self) -> bool:
        return self.key == "squared"

    @property
    def is_softmax(self) -> bool:
        return self.key == "softmax_block"

    @property
    def is_built_in(self) -> bool:
        return self.key == self.formula.__name__

    @property
    def classifies(self) -> bool:
        """Whether y holds labels."""
        return self.name in _CLASSIFIERS and self.is_built_in

    @property
    def is_quantile(self) -> bool:
        return self.key == "pinball"

    @property
    def is_plain(self) -> bool:
        """Whether Newton steps in theta are all that a fit needs."""
        return not (self.is_quantile or self.is_estimated)

    def fixed_at(self, parameter: float) -> Loss:
        return dataclasses.replace(self, parameter=parameter, is_estimated=False, quantiles=())

    @property
    def family(self) -> Family:
        return _FAMILIES.get(self.key, Family())

    @property
    def link_function(self) -> Link:
        return LINKS[self.link]

    @property
    def is_convex(self) -> bool:
        """A user's own loss is taken to be. Tweedie's deviance is only for powers from 1 to 2."""
        if self.key == "tweedie_identity":
            return self.parameter == 1
        return self.key != "tweedie" or 1 <= self.parameter <= 2

    def compiled(self) -> tuple[int, float]:
        """The address and the parameter by which kernels call the loss."""
        if self.formula is _absent:
            raise ValueError(
                f"this needs the formula of the {self.name} loss: use fg.load(path, loss=...)"
            )
        return block_loss(self.formula, self.key)[1], self.parameter

    def for_classes(self, count: int) -> Loss:
        """The form of a classifier's loss that suits `count` classes."""
        if self.name == "logistic":
            return SOFTMAX if count > 2 else NAMED["logistic"]
        if count > 2 and self.link_function.gives_probabilities:
            raise ValueError(
                f'the {self.name} loss is for two classes, not {count}: use "logistic"'
            )
        return self


_NOT_NEGATIVE, _POSITIVE = (0.0, math.inf), (math.ulp(0.0), math.inf)
NAMED = {
    "squared": Loss(formulas.squared),
    "logistic": Loss(formulas.logistic, "logit", y_range=(0.0, 1.0)),
    "binomial": Loss(formulas.logistic, "logit", name="binomial", y_range=(0.0, 1.0)),
    "probit": Loss(formulas.probit, "probit"),
    "cloglog": Loss(formulas.cloglog, "cloglog"),
    "squared_hinge": Loss(formulas.squared_hinge),
    "poisson": Loss(formulas.poisson, "log", y_range=_NOT_NEGATIVE),
    "gamma": Loss(formulas.gamma, "log", y_range=_POSITIVE),
}
SOFTMAX = Loss(formulas.softmax_block, "logit", name="logistic")


def _finite(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def Tweedie(power: float) -> Loss:
    """Half the Tweedie deviance, with the log link. Power 1 is Poisson's, and 2 the gamma's."""
    power = _finite(power, "power")
    if 0 < power < 1:
        raise ValueError(f"no Tweedie distribution has a power between 0 and 1, such as {power}")
    if power in (1, 2):
        return NAMED["poisson" if power == 1 else "gamma"]
    allowed = _POSITIVE if power > 2 else _NOT_NEGATIVE if power > 1 else (-math.inf, math.inf)
    return Loss(formulas.tweedie, "log", power, y_range=allowed)


def Huber(delta: float) -> Loss:
    """Half the squared residual within `delta` of y, in y's units, and linear beyond."""
    if _finite(delta, "delta") <= 0:
        raise ValueError(f"delta must be above 0, not {delta}")
    return Loss(formulas.huber, parameter=delta)


def NegativeBinomial(alpha: float | None = None) -> Loss:
    """Half the deviance of counts of variance μ + αμ². Without `alpha`, a fit estimates it."""
    if alpha is not None and _finite(alpha, "alpha") < 0:
        raise ValueError(f"alpha must be at least 0, not {alpha}")
    options: dict[str, Any] = {"y_range": _NOT_NEGATIVE, "is_estimated": alpha is None}
    return Loss(formulas.negative_binomial, "log", alpha or 0.0, **options)


def Quantile(q: float | Iterable[float] = 0.5) -> Loss:
    """The pinball loss, whose fit has a share q of y below it. A list gives an output for each."""
    shares = tuple(_finite(own, "q") for own in (q if isinstance(q, Iterable) else [q]))
    if not (shares and all(0 < own < 1 for own in shares)):
        raise ValueError(f"q must be between 0 and 1, not {q}")
    return Loss(
        formulas.pinball, "identity", shares[0], "quantile", quantiles=shares * (len(shares) > 1)
    )


WITH_PARAMETER: dict[str, Callable[..., Loss]] = {
    "tweedie": Tweedie,
    "huber": Huber,
    "negative_binomial": NegativeBinomial,
    "quantile": Quantile,
}


def as_loss(loss: Any) -> Loss:
    """The `Loss` that a `loss=` argument stands for."""
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, str) and loss in NAMED:
        return NAMED[loss]
    raise (ValueError if isinstance(loss, str) else TypeError)(
        f"loss must be one of {', '.join(map(repr, NAMED))}, fg.Tweedie(power), fg.Huber(delta), "
        f"fg.NegativeBinomial(), fg.Quantile(q) or fg.Loss(formula), not {loss!r}"
    )
