"""`Tuned`: a search of parameters as a model, which can itself be cross-validated."""

from collections.abc import Mapping
from typing import Any, Self

from refold.api.verb import verb
from refold.data.choices import CVName, Direction, TuningRule, TuningSearch
from refold.data.keywords import checks_keywords
from refold.data.types import ColumnLike, Container, MetricLike, SplitsLike
from refold.engine.run import in_task, using_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.formulas import as_model, has_formula
from refold.models.adapter.wrapper import Wrapper
from refold.procedures.validation.candidates import candidates_for, expand
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.search import search_grid
from refold.procedures.validation.validation import Validation


class Tuned(Wrapper):
    """A model that runs `tune` on the rows it is fitted to, and predicts with the winner.

    Parameters
    ----------
    model : estimator or str
        The scikit-learn estimator or pipeline, or the formula, to tune.
    grid : dict or list of dicts
        The values to try for each parameter, as in `tune`.
    cv : int, float, str, splitter or list of (train, test), default 10
        The splits of the search. They yield to the design: there are fewer folds if there are too
        few groups, and forward splits if there are times.
    metric : str, callable, list or dict, optional
        What to score by, as in `cross_validate`. The first of several decides.
    rule : {"best", "1se"}, default "best"
        Pick the best score, or the simplest candidate within a standard error of it.
    search : {"all", "race"}, default "all"
        "race" drops the candidates that are clearly beaten after some of the splits, which saves
        their other fits. Those score NaN.
    n_candidates : int, optional
        Try only this many, at random.
    simpler : dict of str to {"low", "high"}, optional
        For "1se", which way each parameter is simpler.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    random_state : int or numpy.random.Generator, optional
        The seed of the random draws. By default each fit draws a fresh one.

    Attributes
    ----------
    model_ : estimator
        The winner, fitted to all the rows.
    best_params_ : dict
        Its parameters.
    result_ : Tuning
        The whole search.
    classes_ : array
        The winner's classes, if it is a classifier.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    Cross-validating this model repeats the search inside every fold, and so scores the whole
    procedure. That is nested cross-validation [1]_. Groups, time and weights reach the inner search
    unasked.

    References
    ----------
    .. [1] Varma, S. and Simon, R. (2006). Bias in error estimation when using cross-validation for
       model selection. BMC Bioinformatics 7.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> tuned = refold.Tuned(refold.Linear(), {"degree": [1, 2]}, cv=5, random_state=0)
    >>> tuned.fit(cars, "mpg").best_params_
    {'degree': 2}
    >>> round(refold.cross_validate(tuned, cars, "mpg", cv=5, rng=0).estimate)
    19
    """

    @checks_keywords
    def __init__(
        self,
        model: Any,
        grid: Any,
        *,
        cv: SplitsLike | CVName = 10,
        metric: MetricLike = None,
        rule: TuningRule = "best",
        search: TuningSearch = "all",
        n_candidates: int | None = None,
        simpler: Mapping[str, Direction] | None = None,
        positive: Any = None,
        greater_is_better: bool | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.grid = grid
        self.cv = cv
        self.metric = metric
        self.rule = rule
        self.search = search
        self.n_candidates = n_candidates
        self.simpler = simpler
        self.positive = positive
        self.greater_is_better = greater_is_better
        self.n_jobs = n_jobs
        self.random_state = random_state

    @verb
    def fit(
        self,
        X: Container,
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        groups: ColumnLike = None,
        time: ColumnLike = None,
        strata: ColumnLike = "auto",
        weights: ColumnLike = None,
        params: Mapping[str, Any] | None = None,
    ) -> Self:
        """Search the grid on these rows, and fit the winner to all of them.

        Parameters
        ----------
        X : frame, array or sparse matrix
            The features. A column that another argument names is not one of them.
        y : column name, list of them, array or frame, optional
            The target, or several. It is left out with a formula, which names it.
        sample_weight : column name or array, optional
            scikit-learn's name for `weights`. Give only one of the two.
        groups : column name, array or list of them, optional
            Units that are never on both sides of a split.
        time : column name or array, optional
            Training precedes testing in each split.
        strata : column name, array, list of them, "auto" or None, default "auto"
            What to share out among the folds. "auto" takes a classifier's classes.
        weights : column name or array, optional
            Weights for the fits and the metric.
        params : dict, optional
            Keywords for the model's `fit`, as in `cross_validate`.

        Returns
        -------
        self
            This model, fitted.
        """
        X, y, weights = self._read(X, y, sample_weight, weights)
        model, seed = as_model(self.model), resolve_seed(self.random_state, "random_state")
        given = {"groups": groups, "time": time, "weights": weights, "strata": strata}
        options = ValidationOptions.from_arguments(
            vars(self), **given, params=params, rng=seed, inner=True
        )
        combinations = expand(self.grid, self.n_candidates, seed)
        models = candidates_for(model, combinations, seed) if has_formula(self) else [model]
        with using_n_jobs(self.n_jobs):
            validation = Validation.of(models, X, y, options)
            if not in_task():  # nobody reads the interval of a search inside a split or a resample
                validation = validation.for_intervals()
            self.result_ = search_grid(
                model, combinations, validation, self.rule, self.simpler, self.search
            )
        self.best_params_ = self.result_.best_params
        return self._adopt(self.result_.model, X, y, validation.data)
