"""`EarlyStopped`: boosting that stops when a part of its own training rows no longer gains."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from refold.api.verb import verb
from refold.data.dataset import Dataset
from refold.data.errors import InputError, fraction, whole_number
from refold.data.keywords import checks_keywords
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container, Ints
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import check_model, dataset_for
from refold.models.adapter.parts import is_classifier
from refold.models.adapter.wrapper import Wrapper
from refold.models.early_stopping import fit_until_no_gain
from refold.schemes.base_splitter import is_auto
from refold.schemes.resolve import resolve_splits


class EarlyStopped(Wrapper):
    """Boosting that stops on a validation part of its training rows, which respects the design.

    Parameters
    ----------
    model : estimator
        A HistGradientBoosting, LightGBM, XGBoost or CatBoost model, or a pipeline that ends in one.
        Its own number of rounds is the most that are tried, so set that high.
    test_size : float, default 0.1
        The share of the rows, groups or times that is set aside to decide when to stop.
    patience : int, default 20
        Stop after this many rounds without a gain in the model's own validation loss.
    random_state : int or numpy.random.Generator, optional
        The seed of the split, and of a model that has none. By default each fit draws a fresh one.

    Attributes
    ----------
    n_rounds_ : int
        The number of rounds that did best, which are those that it predicts with.
    model_ : estimator
        The model, fitted to the rows that were not set aside.
    classes_ : array
        The classes, for a classifier.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    The validation part holds whole groups, the latest times, and its share of each stratum or
    class. Inside `cross_validate`, `tune`, `Tuned` or `Bagging`, it is taken from each fit's own
    training rows, and the design reaches it unasked. So the rows that are scored never decide when
    to stop.

    Examples
    --------
    >>> import refold
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> cars = refold.load_example("auto")[["mpg", "horsepower", "year"]]
    >>> boosting = HistGradientBoostingRegressor(max_iter=1000)
    >>> refold.EarlyStopped(boosting).fit(cars, "mpg", time="year").n_rounds_ < 200
    True
    """

    @checks_keywords
    def __init__(
        self, model: Any, test_size: float = 0.1, patience: int = 20, *, random_state: Seed = None
    ) -> None:
        self.model = model
        self.test_size = test_size
        self.patience = patience
        self.random_state = random_state

    @verb
    def fit(
        self,
        X: Container,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        groups: ColumnLike = None,
        time: ColumnLike = None,
        strata: ColumnLike = "auto",
        weights: ColumnLike = None,
        params: Mapping[str, Any] | None = None,
    ) -> Self:
        """Set some rows aside, and boost on the others until those no longer gain.

        Parameters
        ----------
        X : frame, array or sparse matrix
            The features. A column that another argument names is not one of them.
        y : column name or array
            The target.
        sample_weight : column name or array, optional
            scikit-learn's name for `weights`. Give only one of the two.
        groups : column name, array or list of them, optional
            Units that are set aside whole.
        time : column name or array, optional
            The latest times are set aside.
        strata : column name, array, list of them, "auto" or None, default "auto"
            What to share out between the two parts. "auto" takes a classifier's classes.
        weights : column name or array, optional
            Weights for the fit and the validation loss.
        params : dict, optional
            Keywords for the model's `fit`, as in `cross_validate`.

        Returns
        -------
        self
            This model, fitted.
        """
        check_model(self.model)
        share = fraction("test_size", self.test_size, example=0.1)
        patience = whole_number("patience", self.patience, 1)
        seed = resolve_seed(self.random_state, "random_state")
        X, y, weights = self._read(X, y, sample_weight, weights)
        roles = {"groups": groups, "time": time, "weights": weights, "params": params}
        roles |= {"strata": None if is_auto(strata) else strata, "allow_several_targets": True}
        data = dataset_for([self.model], X, y, nan_policy="raise", **roles)
        train, check = _parts(data, share, seed, is_classifier(self.model), is_auto(strata))
        model = seeded(self.model, seed)
        self.n_rounds_ = fit_until_no_gain(
            model, data.take(train), data.take(check), patience, seed
        )
        return self._adopt(model, X, y, data)


def _parts(
    data: Dataset, share: float, seed: int, has_classes: bool, stratify: bool
) -> tuple[Ints, Ints]:
    """The rows to train on, and those to stop by."""
    design = data.design
    if design.is_panel and design.n_units == 1:  # one group's past is all there is to train on
        design = replace(design, groups=None)
    if design.held_out_units is not None and design.held_out_units.n_levels == 1:
        raise InputError(
            "EarlyStopped needs two groups or times, so that it can set one aside, but its rows "
            "have one. Use fewer splits, or a fixed number of rounds."
        )
    # Crossed groups can be kept apart only by folds. One fold then takes that share of each kind.
    cv = max(round(1 / share), 2) if design.is_crossed else share
    if design.crossed is not None:
        cv = max(min(cv, design.crossed.n_levels), 2)
    rows_only = replace(data, design=design)
    splits = resolve_splits(cv, rows_only, seed, stratify=has_classes and stratify, inner=True)
    train, check = splits.train(0), splits.test(0)
    if has_classes and not np.isin(data.y[check], data.y[train]).all():
        check = check[np.isin(data.y[check], data.y[train])]  # no round could predict the others
    if not len(check):
        raise InputError(
            "The rows that EarlyStopped set aside have only classes that the others lack. Give a "
            f"larger {keyword('test_size')}."
        )
    return train, check
