"""The kinds of estimate that `cv` can ask for, each with what sets it apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.scoring.heldout import Truth
from refold.scoring.metrics import Metric
from refold.scoring.point_632 import point_632, point_632_plus
from refold.scoring.scores import Score


@dataclass(frozen=True)
class EstimateKind:
    """How a score is made from the splits. The defaults describe ordinary cross-validation."""

    # False if a formula on one fit takes the place of held-out rows. There is then no interval.
    holds_out: bool = True
    out_of_bag: bool = False  # whether it fits to bootstrap samples, and tests the rows left out
    ignores_strata: bool = False
    # Mixes in the apparent score. It is given the held-out score and the truth of all the rows.
    blend: Callable[[Score, Truth], Score] | None = None
    check_metric: Callable[[Metric], None] | None = None  # refuses those that it cannot use
    describe: Callable[[str], str] = str  # the scheme in words, from the name of the splits
    fitted_to: str | None = None  # what the scored model is fitted to, unless the splits say


def check_directed(metric: Metric, obstacle: str) -> None:
    """Refuse a user's function of which it is not known whether higher is better."""
    if not metric.directed:
        raise InputError(
            f"{obstacle} the function {metric.name} until you say which way is better. "
            "Give greater_is_better=True or False."
        )


def _check_for_gcv(metric: Metric) -> None:
    if metric.power != 2:  # only squared errors follow from the formula
        raise InputError(
            f"{keyword('cv', 'gcv')} gives mse, rmse or r2, not {metric.name}. Use "
            f"{keyword('cv', 'loo')}."
        )


def _check_for_632_plus(metric: Metric) -> None:
    check_directed(metric, f"{keyword('cv', '.632+')} cannot use")
    if metric.needs == "model":
        raise InputError(
            f"{keyword('cv', '.632+')} cannot use the scorer {metric.name}. Use "
            f"{keyword('cv', '.632')}."
        )


def _rule(name: str) -> Callable[[str], str]:
    return lambda splits: f"the {name} rule on {splits.removesuffix(', out of bag')}"


HELD_OUT = EstimateKind()
KINDS = {
    "loo": EstimateKind(ignores_strata=True),
    "gcv": EstimateKind(
        holds_out=False,
        ignores_strata=True,
        check_metric=_check_for_gcv,
        describe=lambda splits: "generalised cross-validation",
    ),
    "oob": EstimateKind(out_of_bag=True, fitted_to="a bootstrap sample"),
    ".632": EstimateKind(out_of_bag=True, blend=point_632, describe=_rule(".632")),
    ".632+": EstimateKind(
        out_of_bag=True,
        blend=point_632_plus,
        check_metric=_check_for_632_plus,
        describe=_rule(".632+"),
    ),
}


def kind_of(cv: Any) -> EstimateKind:
    """The kind that `cv` asks for. An unknown word is refused later, when the splits are made."""
    return KINDS.get(cv, HELD_OUT) if isinstance(cv, str) else HELD_OUT
