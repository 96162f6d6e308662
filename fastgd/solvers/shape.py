"""What a plan may know of a problem, and about how long each kind of work takes on it.

Times are in nanoseconds, but only their ratios matter. They depend on the shape alone, so a fit
takes the same steps on every machine and with any number of threads.
"""

import dataclasses

#: Python's share of a step of L-BFGS, and about how many Newton steps a wide fit takes.
_STEP, _NEWTON_STEPS = 50_000, 10


def factor_time(size: float) -> float:
    return size**3 / 270 + 2 * size**2


def gram_time(rows: int, size: int) -> float:
    return rows * (1 + size * (size + 16) / 90)


@dataclasses.dataclass(frozen=True)
class Shape:
    #: 0 for a stream that has not been read yet.
    rows: int
    #: The parameters of one output.
    size: int
    outputs: int
    squared: bool
    softmax: bool
    #: The bytes that a pass reads for a row.
    row_bytes: float
    sparse: bool = False
    #: Whether the sparse columns are factors' levels, held as codes; and whether any are absorbed.
    coded: bool = False
    absorbs: bool = False
    in_memory: bool = True
    has_sample: bool = False
    has_offset: bool = False
    #: Whether there is neither l1 nor a bound; and whether l1 and l2 are on all, or on any.
    smooth: bool = True
    all_l1: bool = False
    all_l2: bool = False
    any_l2: bool = False
    #: Whether the caller has given a start, and whether it needs the factor of a Gram matrix.
    has_start: bool = False
    wants_root: bool = False
    #: Found only for many columns, from a few rows: whether they are nearly independent, and
    #: whether they are of like size beside their l2.
    independent: bool = False
    like_sized: bool = True
    #: Whether many of them are levels, which can be eliminated.
    has_levels: bool = False

    @property
    def coupled_outputs(self) -> int:
        return 1 if self.squared else self.outputs

    @property
    def parameters(self) -> int:
        """The side of the Hessian."""
        return self.size * self.coupled_outputs

    @property
    def pass_time(self) -> float:
        return self.rows * (2 + self.row_bytes / 40) * self.outputs

    @property
    def hessian_time(self) -> float:
        """Forming and factoring it, for dense rows."""
        outputs = self.coupled_outputs
        blocks = outputs * (outputs - 1) // 2 if self.softmax else outputs
        return blocks * gram_time(self.rows, self.size) + factor_time(self.parameters)

    @property
    def hessian_passes(self) -> float:
        return 1 + self.hessian_time / self.pass_time

    @property
    def diagonal_step_time(self) -> float:
        shared = 1 if self.sparse else self.outputs**0.5  # outputs share the read
        return self.pass_time / shared + _STEP + 12 * self.size * self.outputs

    @property
    def dense_fit_time(self) -> float:
        """A whole fit by the Hessian of the features, with threads and mostly in float32."""
        one = (
            10 * self.pass_time + factor_time(self.parameters)
            if self.sparse
            else self.hessian_time / 3
        )
        return one * (
            1 if self.squared else 3 if self.rows > 4 * self.parameters else _NEWTON_STEPS
        )

    @property
    def row_space_fit_time(self) -> float:
        rows = self.rows
        products = 3 * rows**2 + 4 * _STEP if self.sparse else rows**2 * self.size / 170
        factors = 1 if self.squared else _NEWTON_STEPS * self.outputs * (1 + 3 * self.softmax)
        products += self.softmax * _NEWTON_STEPS * (self.outputs * rows) ** 2 / 4
        return products + factors * (factor_time(rows) + 3 * _STEP)
