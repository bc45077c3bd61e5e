"""Which variables belong in a linear model."""

from typing import Self

from sklearn.base import BaseEstimator, RegressorMixin

from refold.api.verb import verb
from refold.data.choices import Criterion, NanPolicy, SubsetCVName, SubsetSearch
from refold.data.keywords import checks_keywords
from refold.data.types import Array, ColumnLike, Container, FeatureNames, Floats, SplitsLike
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.inputs import fit_inputs, predict_inputs
from refold.models.columns import read_columns
from refold.procedures.subset_selection import MAX_SECONDS, SubsetSelection
from refold.results.subsets import SubsetResult


@verb
def best_subset(
    X: Container,
    y: ColumnLike,
    *,
    criterion: Criterion = "auto",
    search: SubsetSearch = "exhaustive",
    max_size: int | None = None,
    include: FeatureNames | None = None,
    max_seconds: float = MAX_SECONDS,
    cv: SplitsLike | SubsetCVName | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    weights: ColumnLike = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> SubsetResult:
    """Find the least-squares model of each size, and pick the best of them by a criterion.

    Parameters
    ----------
    X : frame or array
        The candidate variables. A column that another argument names is not one of them.
    y : column name or array
        The target.
    criterion : {"auto", "cp", "aic", "bic", "dbic", "adj_r2", "cv"}, default "auto"
        "cp" is Mallows's, "dbic" is BIC for sampling weights, and "cv" repeats the search inside
        each split. "auto" is "bic" for independent rows, "dbic" if their `weights` differ, and "cv"
        with `groups` or `time`.
    search : {"exhaustive", "forward", "backward"}, default "exhaustive"
        Only "exhaustive" is exact. The others add, or drop, one variable at a time.
    max_size : int, optional
        The most variables to keep. A text column enters whole, and counts as one.
    include : column name, position or list of them, optional
        Variables that every subset has. They count towards its size.
    max_seconds : float, default 30.0
        How long an exhaustive search may take before it stops with an error.
    cv : int, float, "loo", "oob", splitter or list of (train, test), optional
        The splits of the criterion "cv", by default 10 folds.
    groups : column name, array or list of them, optional
        Units that are never on both sides of a split. Only the criterion "cv" takes them.
    strata : column name, array or list of them, optional
        What to share out among the folds. Only the criterion "cv" takes them.
    time : column name or array, optional
        Training precedes testing. Only the criterion "cv" takes it.
    weights : column name or array, optional
        Weights for the fits. "cp", "aic", "bic" and "adj_r2" read each as the inverse of its row's
        variance.
    rng : int or numpy.random.Generator, optional
        The seed of the splits.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. By default a long exhaustive search uses all
        cores, and the splits of "cv" use one.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows from every subset.

    Returns
    -------
    SubsetResult
        The selected variables and their fit, and the subset and criteria of each size.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or the exhaustive search runs out of time.

    See Also
    --------
    BestSubset : The same selection as a model, which can be cross-validated.

    Notes
    -----
    The exhaustive search is by branch and bound [1]_. It first proves the criterion's optimum, and
    then, for up to 40 variables, the best subset of every other size. The criteria and the stepwise
    searches are described in [2]_.

    References
    ----------
    .. [1] Furnival, G. M. and Wilson, R. W. (1974). Regressions by leaps and bounds. Technometrics
       16.
    .. [2] James, G., Witten, D., Hastie, T. and Tibshirani, R. (2013). An Introduction to
       Statistical Learning, chapter 6.

    Examples
    --------
    >>> import refold
    >>> refold.best_subset(refold.load_example("auto"), "mpg").selected
    ('weight', 'year', 'origin')
    """
    seed = resolve_seed(rng)
    selection = SubsetSelection(criterion, search, max_size, max_seconds, cv, seed, n_jobs, include)
    roles = {"groups": groups, "strata": strata, "time": time, "weights": weights}
    return selection.run(X, y, nan_policy=nan_policy, **roles)


class BestSubset(RegressorMixin, BaseEstimator):
    """A linear model that chooses its own variables by `best_subset`.

    The winner's own criterion flatters it. Cross-validating this model repeats the selection in
    each fold, and so gives an honest score.

    Parameters
    ----------
    criterion : {"auto", "cp", "aic", "bic", "dbic", "adj_r2", "cv"}, default "auto"
        What picks the size. `best_subset` describes each, and gives references.
    search : {"exhaustive", "forward", "backward"}, default "exhaustive"
        Only "exhaustive" is exact. The others add, or drop, one variable at a time.
    max_size : int, optional
        The most variables to keep. A text column enters whole, and counts as one.
    max_seconds : float, default 30.0
        How long an exhaustive search may take before it stops with an error.
    cv : int, float, "loo", "oob", splitter or list of (train, test), optional
        The splits of the criterion "cv", by default 10 folds.
    random_state : int or numpy.random.Generator, optional
        The seed of the random draws. By default each fit draws a fresh one.
    n_jobs : int, optional
        The number of workers that share the splits, or -1 for all cores.
    include : column name, position or list of them, optional
        Variables that every subset has. They count towards its size.

    Attributes
    ----------
    selected_ : tuple of str
        The names of the chosen variables.
    support_ : array of bool
        For each column, whether it was chosen.
    model_ : Linear
        The least-squares fit to those columns.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Examples
    --------
    >>> import refold
    >>> refold.BestSubset(max_size=2).fit(refold.load_example("auto"), "mpg").selected_
    ('weight', 'year')
    """

    n_features_in_: int
    feature_names_in_: Array

    @checks_keywords
    def __init__(
        self,
        criterion: Criterion = "auto",
        search: SubsetSearch = "exhaustive",
        max_size: int | None = None,
        max_seconds: float = MAX_SECONDS,
        cv: SplitsLike | SubsetCVName | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        include: FeatureNames | None = None,
    ) -> None:
        self.criterion = criterion
        self.search = search
        self.max_size = max_size
        self.max_seconds = max_seconds
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.include = include

    @verb
    def fit(
        self,
        X: Container,
        y: ColumnLike,
        groups: ColumnLike = None,
        strata: ColumnLike = None,
        time: ColumnLike = None,
        weights: ColumnLike = None,
    ) -> Self:
        """Choose the variables on these rows, and fit them by least squares.

        Parameters
        ----------
        X : frame or array
            The candidate variables.
        y : column name or array
            The target.
        groups : column name, array or list of them, optional
            Units that are never on both sides of a split. They make "auto" choose by "cv".
        strata : column name, array or list of them, optional
            What to share out among the folds of "cv".
        time : column name or array, optional
            Training precedes testing. It makes "auto" choose by "cv".
        weights : column name or array, optional
            Weights for the fits.

        Returns
        -------
        self
            This model, fitted.
        """
        seed = resolve_seed(self.random_state, "random_state")
        options = self.criterion, self.search, self.max_size, self.max_seconds, self.cv
        selection = SubsetSelection(*options, seed, self.n_jobs, self.include, inner=True)
        data = fit_inputs(self, X, y, groups=groups, strata=strata, time=time, weights=weights)
        read_columns(data.X)  # refuses missing values in scikit-learn's words
        roles = data.design.as_arguments()
        result = selection.run(data.X, data.y, weights=data.design.weights, **roles)
        self.selected_, self.model_ = result.selected, result.model
        self.support_ = result.model.support_
        return self

    def predict(self, X: Container) -> Floats:
        """Predict from the chosen variables.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value for each row.
        """
        X = predict_inputs(self, X)
        read_columns(X)  # refuses missing values, as `fit` does
        return self.model_.predict(X)
