"""The table of aggregates: the statistics of expressions, and the named metrics of models.

Everything that refold knows of an aggregate is in its record, and no other module tests its name.
To add one, add its record here and its reference value to tests/statistics/test_aggregates.py.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

from refold.statistics import moments
from refold.statistics.classifiers import AveragePrecision, CalibrationSlope
from refold.statistics.moments import Feature, Finish
from refold.statistics.ranks import Auc, Spearman, Window

Task = Literal["regression", "classification"]
# What an argument holds. A class is a label of any type, and reaches the aggregate as 1 for one
# class and 0 for the rest. A score is any number that is higher where that class is likelier.
# An argument that may hold anything reaches it as 1, and can be left out.
ArgumentKind = Literal["number", "class", "probability", "score", "anything"]


@dataclass(frozen=True)
class Setting:
    """A constant that follows the arguments, such as a quantile's level."""

    limit: float = math.inf  # it lies between 0 and this
    may_equal_limit: bool = True
    default: float | None = None
    is_public: bool = True  # if not, only definitions and NumPy's functions set it


@dataclass(frozen=True)
class CrossProduct:
    """How to write an aggregate as `centre` + Σ u·v / divisor, for centred columns u and v.

    Shuffling one column then changes only the sum. The divisor is the degrees of freedom, the
    product of the columns' lengths, or the number of pairs of rows from different classes.
    """

    divisor: Literal["freedom", "lengths", "pairs"]
    ranked: tuple[bool, bool] = (False, False)  # whether u and v are the arguments' ranks
    centre: float = 0.0


@dataclass(frozen=True, eq=False)
class Aggregate:
    """One number computed from the rows, in one of three ways.

    - From sums: `features` lists the products of its arguments that are summed over the rows, and
      `finish` turns those sums into the value and its gradient.
    - From the order of the rows, or from all of them at once, by the algorithm `ranks`.
    - By a `definition`: an expression of other aggregates, in the names of its arguments. That of
      a classifier's metric may also name `correct`, which is 1 where the predicted class is the
      true one, and `likelihood`, the probability that was given to the true class.
    """

    name: str
    title: str
    arguments: Mapping[str, ArgumentKind]
    _: KW_ONLY
    setting: Setting | None = None

    features: Callable[..., list[Feature]] | None = None
    finish: Finish | None = None
    ranks: Any = None
    definition: str | None = None
    # With two classes it is the positive one's. With more, it is the mean of each class's value
    # ("macro"), or each aggregate of its definition is added up over the classes ("added"). A
    # "balanced" one is the mean over the classes that are ever true, even if there are only two.
    over_classes: Literal["macro", "added", "balanced"] | None = None
    zero_if_undefined: bool = False  # 0 / 0 counts as 0, as it does in scikit-learn

    # For intervals. The bounds of a classifier's metric are those for two classes.
    bounds: tuple[float, float] = (-math.inf, math.inf)
    # An "agreement" is a ratio: what is agreed on beyond chance, over the most that could be.
    scale: Literal["linear", "log", "atanh", "rate", "agreement", "quantile"] = "linear"
    tail_power: int = 0  # a moment of this order, above 2, rests on values that a sample may lack

    # For scoring models. An aggregate with a direction is a metric. If it has a definition, that is
    # a function of means, sums and variances, each of which is taken as a weighted mean of rows.
    better: Literal["lower", "higher", "nearer 1"] | None = None
    is_biased: bool = False  # it flatters on as few rows as a split may have
    error_power: int = 0  # a regressor's loss grows with this power of its errors
    sklearn_function: str | None = None  # the one with the same value under its default settings

    # For permutation tests, which see a defined aggregate only as the parts of its definition.
    is_linear: bool = False  # it is the mean or the sum of its argument
    is_total: bool = False  # it grows with the number of rows
    is_variance: bool = False
    ignores_shift: bool = False  # it is a moment about the mean
    parity: Literal[-1, 0, 1] = 0  # negating the data negates it (-1), or leaves it as it is (1)
    cross_product: CrossProduct | None = None

    @property
    def is_order_statistic(self) -> bool:
        return self.scale == "quantile"

    @property
    def task(self) -> Task:
        return "classification" if "class" in self.arguments.values() else "regression"

    def parity_at(self, setting: float | None) -> int:
        """Its `parity` with this setting. Of the quantiles, only the median is odd."""
        return -1 if self.is_order_statistic and setting == 0.5 else self.parity


_Arguments = Mapping[str, ArgumentKind]
_X: _Arguments = {"x": "number"}
_X_AND_Y: _Arguments = {"x": "number", "y": "number"}
_NUMBERS: _Arguments = {"truth": "number", "prediction": "number"}
_CLASSES: _Arguments = {"truth": "class", "prediction": "class"}
_PROBABILITIES: _Arguments = {"truth": "class", "probability": "probability"}
_SCORES: _Arguments = {"truth": "class", "score": "score"}
_NOT_NEGATIVE = (0.0, math.inf)

# What the aggregates of one family have in common.
_spread = partial(Aggregate, bounds=_NOT_NEGATIVE, scale="log", ignores_shift=True, parity=1)
_quantile = partial(Aggregate, scale="quantile")
_loss = partial(Aggregate, bounds=_NOT_NEGATIVE, better="lower")
_rate = partial(Aggregate, bounds=(0.0, 1.0), scale="rate", better="higher")
_agreement = partial(
    Aggregate, bounds=(-1.0, 1.0), scale="agreement", better="higher", over_classes="added"
)

# fmt: off
_TABLE = (
    Aggregate("mean", "mean", _X, features=lambda x: [(x,)], finish=moments.mean,
              is_linear=True, parity=-1),
    Aggregate("sum", "sum", _X, features=lambda x: [(x,)], finish=moments.total,
              is_linear=True, is_total=True, parity=-1),
    Aggregate("count", "number of rows", {"x": "anything"}, definition="sum(x)",
              bounds=_NOT_NEGATIVE, is_total=True),
    _spread("var", "variance", _X, setting=Setting(is_public=False), is_variance=True,
            features=lambda x: [(x,), (x, x)], finish=moments.covariance),
    _spread("std", "standard deviation", _X, setting=Setting(is_public=False),
            features=lambda x: [(x,), (x, x)], finish=moments.standard_deviation),
    Aggregate("skew", "skewness", _X, features=lambda x: [(x,) * power for power in (1, 2, 3)],
              finish=moments.skewness, ignores_shift=True, parity=-1, tail_power=3),
    Aggregate("kurtosis", "excess kurtosis", _X, finish=moments.kurtosis, ignores_shift=True,
              features=lambda x: [(x,) * power for power in (1, 2, 3, 4)], parity=1,
              tail_power=4),
    Aggregate("cov", "covariance", _X_AND_Y, setting=Setting(is_public=False),
              features=lambda x, y: [(x,), (y,), (x, y)], finish=moments.covariance,
              ignores_shift=True, cross_product=CrossProduct("freedom")),
    Aggregate("corr", "Pearson's correlation", _X_AND_Y, bounds=(-1.0, 1.0), scale="atanh",
              features=lambda x, y: [(x,), (y,), (x, x), (y, y), (x, y)],
              finish=moments.correlation,
              ignores_shift=True, cross_product=CrossProduct("lengths")),
    Aggregate("spearman", "Spearman's correlation", _X_AND_Y, ranks=Spearman,
              bounds=(-1.0, 1.0), cross_product=CrossProduct("lengths", ranked=(True, True))),
    _quantile("quantile", "quantile", _X, setting=Setting(1), ranks=Window),
    _quantile("median", "median", _X, definition="quantile(x, 0.5)"),
    _quantile("min", "minimum", _X, definition="quantile(x, 0)"),
    _quantile("max", "maximum", _X, definition="quantile(x, 1)"),
    Aggregate("trimmed_mean", "trimmed mean", _X, ranks=partial(Window, trimmed=True),
              setting=Setting(0.5, may_equal_limit=False, default=0.1), parity=-1),

    # The first metric of each task is its default.
    _loss("mse", "mean squared error", _NUMBERS, definition="mean((truth - prediction)^2)",
          error_power=2, sklearn_function="mean_squared_error"),
    _loss("rmse", "root mean squared error", _NUMBERS, definition="sqrt(mse(truth, prediction))",
          error_power=2, sklearn_function="root_mean_squared_error"),
    _loss("mae", "mean absolute error", _NUMBERS, definition="mean(abs(truth - prediction))",
          error_power=1, sklearn_function="mean_absolute_error"),
    _loss("mape", "mean absolute relative error", _NUMBERS, error_power=1,
          definition="mean(abs((truth - prediction) / truth))",
          sklearn_function="mean_absolute_percentage_error"),
    Aggregate("r2", "share of variance explained", _NUMBERS,
              definition="1 - mse(truth, prediction) / var(truth, 0)",
              bounds=(-math.inf, 1.0), better="higher", error_power=2, sklearn_function="r2_score"),
    _rate("error", "error rate", _CLASSES, definition="mean(1 - correct)",
          better="lower", sklearn_function="zero_one_loss"),
    _rate("accuracy", "accuracy", _CLASSES, definition="mean(correct)",
          sklearn_function="accuracy_score"),
    _loss("log_loss", "log loss", _PROBABILITIES, definition="mean(-log(likelihood))",
          sklearn_function="log_loss"),
    _loss("brier", "Brier score", _PROBABILITIES, definition="mean((truth - probability)^2)",
          over_classes="added", bounds=(0.0, 1.0), sklearn_function="brier_score_loss"),
    _rate("precision", "precision", _CLASSES, over_classes="macro", zero_if_undefined=True,
          definition="sum(truth * prediction) / sum(prediction)"),
    _rate("recall", "recall", _CLASSES, over_classes="macro", zero_if_undefined=True,
          definition="sum(truth * prediction) / sum(truth)"),
    _rate("specificity", "specificity", _CLASSES, over_classes="macro", zero_if_undefined=True,
          definition="sum((1 - truth) * (1 - prediction)) / sum(1 - truth)"),
    _rate("balanced_accuracy", "balanced accuracy", _CLASSES, over_classes="balanced",
          definition="sum(truth * prediction) / sum(truth)",
          sklearn_function="balanced_accuracy_score"),
    _rate("f1", "F1 score", _CLASSES, over_classes="macro",
          definition="sum(truth * prediction) / sum((truth + prediction) / 2)"),
    _agreement("mcc", "Matthews correlation", _CLASSES, zero_if_undefined=True,
               definition="cov(truth, prediction, 0) / sqrt(var(truth, 0) * var(prediction, 0))",
               sklearn_function="matthews_corrcoef"),
    _agreement("kappa", "Cohen's kappa", _CLASSES, sklearn_function="cohen_kappa_score",
               definition="cov(truth, prediction, 0) / "
                          "(cov(truth, prediction, 0) + mean((truth - prediction)^2) / 2)"),
    _rate("auc", "area under the ROC curve", _SCORES, ranks=Auc, over_classes="macro",
          cross_product=CrossProduct("pairs", ranked=(False, True), centre=0.5),
          sklearn_function="roc_auc_score"),
    _rate("average_precision", "average precision", _SCORES, ranks=AveragePrecision,
          over_classes="macro", is_biased=True, sklearn_function="average_precision_score"),
    Aggregate("calibration_slope", "calibration slope", _PROBABILITIES, ranks=CalibrationSlope,
              over_classes="macro", better="nearer 1"),
)
# fmt: on

AGGREGATES = {aggregate.name: aggregate for aggregate in _TABLE}


def metric_names(task: Task) -> list[str]:
    """The metrics that suit this task, with its default first."""
    return [name for name, record in AGGREGATES.items() if record.better and record.task == task]
