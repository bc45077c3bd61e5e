"""A suggestion corrects a slip or a synonym, and never offers another quantity."""

import re

import pytest

import refold

DATA = {"x": [1.0, 2, 4, 3, 6, 5], "y": [2.0, 1, 5, 3, 8, 4]}
ASK = {
    "statistic": lambda name: refold.bootstrap(DATA, f"{name}(x)"),
    "metric": lambda name: refold.cross_validate(refold.Linear(), DATA, "y", cv=2, metric=name),
    "saved": lambda name: refold.evaluate(DATA, "y", "x", metric=name),
    "formula": lambda name: refold.bootstrap_model(f"y ~ {name}(x)", DATA),
}
METRICS_MEANT = "msee:mse rsme:rmse mean_squared_error:mse r_squared:r2 acuracy:accuracy"
METRICS_MEANT += " logloss:log_loss percision:precision sensitivity:recall"
MEANT = {
    "statistic": "avg:mean average:mean averge:mean sd:std stdev:std variance:var cor:corr "
    "meen:mean maen:mean medain:median meadian:median quantil:quantile summ:sum ln:log "
    "skewness:skew maximum:max trim_mean:trimmed_mean",
    "metric": f"{METRICS_MEANT} neg_mean_squared_eror:neg_mean_squared_error",
    "saved": METRICS_MEANT,
    "formula": "ploy:poly ln:log",
}
OTHER_METRICS = "rmsle msle smape wmape wape mase mdae medae mad mpe rse sse nrmse mspe f2 pauc aic"
OTHER_METRICS += " mde adj_r2 neg_median_squared_error precision_at_k log_cosh"
OTHERS = {
    "statistic": "mode sem se mad iqr cv gmean hmean geomean nanmean wmedian cumsum sin cos log2 "
    "log10 log1p logit expm1 rms range pcorr cvar coskewness semivariance quartile sign",
    "metric": OTHER_METRICS,
    "saved": OTHER_METRICS,
    "formula": "log2 log10 ns cs sin logit",
}


def suggested(place, name):
    with pytest.raises(refold.InputError, match="Choose from") as refused:
        ASK[place](name)
    return re.findall(r"Did you mean '(.*?)'", str(refused.value))


@pytest.mark.parametrize("place", ASK)
def test_slips_and_synonyms_are_corrected(place):
    meant = dict(pair.split(":") for pair in MEANT[place].split())
    assert {name: suggested(place, name) for name in meant} == {k: [v] for k, v in meant.items()}


@pytest.mark.parametrize("place", ASK)
def test_another_quantity_is_not_offered(place):
    assert {name: it for name in OTHERS[place].split() if (it := suggested(place, name))} == {}
