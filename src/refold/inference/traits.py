"""What is known of an output apart from its resamples, from which its interval is chosen."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from refold.data.records import record
from refold.inference.closed_form import ClosedForm
from refold.inference.curve import Curve
from refold.inference.interval import UNBOUNDED, Limits
from refold.inference.wild import WildTest


class ModelOutput(Protocol):
    """What the model and the design say of something that is read off a fit."""

    redraws_residuals: bool  # the scheme keeps every row and draws new errors, in place of pairs
    has_multipliers: bool  # those errors are each unit's residuals times a sign: the wild bootstrap
    has_index: bool  # it is a combination of coefficients, or a monotone function of one
    curve: Curve | None  # that function, unless it is a straight line
    turn: tuple[float, float] | None  # the index and value at which it turns back, if it does
    index_inputs: Any  # the `IntervalInputs` of its index, if it has a turn; or else None
    divergence: float  # which way it runs off if the data separate: 0 if not, NaN if either way
    imposes_null: bool  # its index has the wild test
    wild_test: WildTest | None  # that test, unless the index rests on one unit

    @property
    def effective_units(self) -> float:
        """How many units of equal weight it rests on."""

    @property
    def bias(self) -> float:
        """The bias of its index, where a logistic model has an effect for each of many levels."""

    @property
    def curvature_error(self) -> float | None:
        """The standard error from the likelihood, if its index is a logistic model's log odds."""

    def critical(self, tail: float, of_jackknife: bool = False) -> float:
        """The distance to a limit, in standard errors of the replicates or of the jackknife."""

    def likelihood_limit(self, side: int, tail: float, block_length: int | None) -> float | None:
        """A limit from the profile likelihood, for a model that can separate."""


@record
class Traits:
    """What the automatic interval may assume of one output."""

    family: str = "other"  # or "smooth", "spread", "correlation", "quantile", "coefficient"
    bounds: Limits = UNBOUNDED
    closed_forms: tuple[ClosedForm, ...] = ()  # one sample's, or a sample's and its baseline's
    contrast: str = "difference"
    independent: bool = False  # rows and samples are, so `closed_forms` holds as it stands
    quantiles: tuple[tuple[float, int], ...] = ()  # the level of each inside, and its sample's size
    uneven: bool = False  # units hold differing numbers of rows
    most_freedom: float = math.inf  # caps the degrees of freedom, if it rests on few units
    is_total: bool = False  # it is a sum or a count of rows, and so grows with them
    tail_power: int = 0  # if it is a skew or a kurtosis, the power of the values that it rests on
    paired_trials: float = 0.0  # if it compares two shares of the same rows, how many rows
    is_discrete: Callable[[], bool] = bool  # whether it moves only in steps, and has no units
    model: ModelOutput | None = None  # if it is read off a fit

    @property
    def has_error_formula(self) -> bool:
        """Whether the delta method gives its standard error in each resample."""
        return self.family in ("smooth", "spread", "correlation")

    @property
    def diverges(self) -> bool:
        """Whether the data separate, so that it rests on a coefficient with no finite estimate."""
        return self.model is not None and self.model.divergence != 0
