"""The words that each option takes. Signatures, run-time checks and the command all read these."""

from typing import Literal

NanPolicy = Literal["raise", "omit"]
ExampleName = Literal["auto", "default", "hitters", "portfolio", "wage"]

Contrast = Literal["difference", "ratio", "relative", "standardized"]
IntervalMethod = Literal["auto", "percentile", "basic", "normal", "bca", "studentized"]
Resampling = Literal["pairs", "residual", "wild"]
BlockKind = Literal["circular", "moving", "stationary"]

Family = Literal["gaussian", "binomial", "poisson", "gamma"]
Estimation = Literal["auto", "ml", "conditional"]

Sidedness = Literal["two-sided", "less", "greater"]
Alternative = Literal["two-sided", "absolute", "doubled", "less", "greater"]
Adjustment = Literal["maxT", "holm", "bh"]

OutOfBagName = Literal["oob", ".632", ".632+", "optimism"]
CVName = Literal["loo", "gcv", OutOfBagName]
CVInterval = Literal["auto", "nested"]
Kept = Literal["models", "train_scores"]
CurveKind = Literal["roc", "precision_recall", "calibration"]
TuningSearch = Literal["all", "race"]
TuningRule = Literal["best", "1se"]
Direction = Literal["low", "high"]
PenaltyRule = Literal["gcv", "loo"]

Criterion = Literal["auto", "cp", "aic", "bic", "dbic", "adj_r2", "cv"]
SubsetSearch = Literal["exhaustive", "forward", "backward"]
SubsetCVName = Literal["loo", "oob"]
