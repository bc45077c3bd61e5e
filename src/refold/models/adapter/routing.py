"""What models ask for through scikit-learn's metadata routing, when the user has turned it on."""

from typing import Any

import sklearn
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import WARN, get_routing_for_object

from refold.data.types import Floats
from refold.models.adapter.parts import parameters_of, parts

_ALIASES = {"weights": "sample_weight", "sample_weight": "weights"}


def routing_is_on() -> bool:
    return sklearn.get_config()["enable_metadata_routing"]


def request(model: Any, name: str, method: str = "fit") -> bool | str | None:
    """Whether the model asked for this argument, or the alias that it asked by; None if unset."""
    if not (routing_is_on() and isinstance(model, BaseEstimator)):
        return None
    # The base class gives a wrapper's own requests, without those of its parts.
    requests = getattr(BaseEstimator.get_metadata_routing(model), method).requests
    asked = requests.get(name)
    if asked is None:
        asked = requests.get(_ALIASES.get(name))
    return None if asked == WARN else asked


def requests_weights(model: Any) -> bool:
    """Whether some part of the model has asked for weights, or declined them."""
    return routing_is_on() and any(request(p, "sample_weight") is not None for p in parts(model))


def is_weighted(model: Any) -> bool:
    """Whether weights go to this model's `fit`, as they do unless it has declined them."""
    return request(model, "sample_weight") is not False


def routed_weights(model: Any, weights: Floats) -> dict[str, Floats]:
    """The arguments by which routing takes the weights to the parts of a search or ensemble.

    scikit-learn refuses a request that is unset, so those are set as refold would without routing:
    predictors and scorers are weighted, and transformers are not.
    """
    names = {"sample_weight"}
    for part in parts(model):
        for method in ("fit", "score"):
            if "sample_weight" not in parameters_of(getattr(type(part), method, len)):
                continue
            asked = request(part, "sample_weight", method)
            if isinstance(asked, str):
                names.add(asked)
            elif asked is None and isinstance(part, BaseEstimator):
                wanted = method == "score" or is_classifier(part) or is_regressor(part)
                getattr(part, f"set_{method}_request")(sample_weight=wanted)
        if isinstance(vars(part).get("scoring"), str) and part.scoring in get_scorer_names():
            part.scoring = get_scorer(part.scoring).set_score_request(sample_weight=True)
    return dict.fromkeys(get_routing_for_object(model).consumes("fit", names), weights)
