"""Linear, logistic, Poisson and gamma regression as one estimator, with formulas."""

import copy
from dataclasses import replace
from typing import Any, Self, get_args

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from refold.data.choices import Estimation, Family
from refold.data.errors import InputError, as_given, one_of
from refold.data.keywords import checks_keywords
from refold.data.messages import keyword
from refold.data.types import Array, Container, Floats
from refold.models.basis import Indicators
from refold.models.formulas.coding import Coding, Values, check_baseline
from refold.models.formulas.factors import FactorReader
from refold.models.formulas.parser import ParsedFormula, parse_formula
from refold.models.glm.bias import fit_by_plan, rows_of_trials
from refold.models.glm.distributions import DISTRIBUTIONS, Distribution
from refold.models.glm.matrix import ModelMatrix
from refold.models.glm.plan import FitPlan, crowded_terms, dummy_terms, plan_fit
from refold.models.glm.response import check_response, read_target, two_classes
from refold.models.glm.solver import fit_glm
from refold.models.linear import as_table, as_targets, as_weights, checked_alpha


def _has_classes(model: "GLM") -> bool:
    return any(law.is_classifier and law.name == model.family for law in DISTRIBUTIONS.values())


class GLM(BaseEstimator):
    """A generalised linear model, with a formula, an offset, a ridge penalty and fixed effects.

    Parameters
    ----------
    formula : str, optional
        Such as "log(y) ~ treated*post + C(site) | firm + year". It is parsed, and never run as
        Python. By default each column of X is a term.
    family : {"gaussian", "binomial", "poisson", "gamma"}, default "gaussian"
        The distribution of the response. "gaussian" is least squares. "binomial" is logistic
        regression, a classifier of two classes. The other two have the log link.
    alpha : float, default 0.0
        The ridge penalty: the fit minimises the deviance plus alpha times the sum of the squared
        slopes. The intercept and the fixed effects are free.
    offset : str, optional
        A column, or an expression such as "log(years)", that is added to the linear predictor.
    estimation : {"auto", "ml", "conditional"}, default "auto"
        "ml" is maximum likelihood, which overstates logistic slopes beside many small fixed
        effects. "auto" is the same, unless that bias matters: see the notes. "conditional" takes
        as given the number of events in each level of the fixed effect that has the most.

    Attributes
    ----------
    intercept_ : float
        The intercept, or 0 if the formula has none or has fixed effects.
    coef_ : array
        The slopes, on the scale of the link. That of a column which earlier ones explain is NaN.
        If the data separate, one with no finite estimate is infinite, or NaN if it has no sign.
    terms_ : list of str
        The name of each slope, such as "treated:post" or "site[b]".
    aliased_ : list of str
        Those of `terms_` that were left out, since earlier columns or fixed effects explain them.
    separates_ : bool
        Whether the likelihood has no maximum, because some rows are predicted without error.
    estimation_ : str
        How it was fitted: "ml", "conditional", "corrected" or "corrected conditional".
    coding_ : object
        How a table becomes the matrix: the levels, centres and knots that were learned.
    parameters_ : array
        The finite numbers that `predict` multiplies that matrix by.
    estimates_ : array
        Those numbers, but infinite or NaN where the data give no estimate.
    n_features_in_ : int
        The number of columns that a prediction needs.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    A binomial fit also has `classes_`, in sorted order, and its slopes are for the second.

    The fit is by Newton's method [1]_. One that does not converge raises a `ValueError`. Fixed
    effects are absorbed, so thousands of levels cost little, and are not reported.

    With N levels of T rows, the bias of logistic slopes matters if N > 3T, or if N > T and T < 15.
    Small levels then get the conditional likelihood [2]_, and larger ones an analytic correction
    [3]_. A term such as `C(id)` whose bias is large becomes a fixed effect, unless it is penalised.

    References
    ----------
    .. [1] McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, second edition.
    .. [2] Chamberlain, G. (1980). Analysis of covariance with qualitative data. Review of Economic
       Studies 47.
    .. [3] Fernández-Val, I. and Weidner, M. (2016). Individual and time effects in nonlinear panel
       models with large N, T. Journal of Econometrics 192.

    Examples
    --------
    >>> import refold
    >>> debts = refold.load_example("default")
    >>> model = refold.GLM("default ~ balance", family="binomial").fit(debts)
    >>> model.terms_, model.coef_.round(4).tolist()
    (['balance'], [0.0055])
    """

    _fixed_coding: Coding | None = None
    _prefers_correction = False  # to conditioning, for a bootstrap that cannot draw levels whole

    @checks_keywords
    def __init__(
        self,
        formula: str | None = None,
        family: Family = "gaussian",
        alpha: float = 0.0,
        offset: str | None = None,
        estimation: Estimation = "auto",
    ) -> None:
        self.formula = formula
        self.family = family
        self.alpha = alpha
        self.offset = offset
        self.estimation = estimation

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.formula is None
        tags.target_tags.positive_only = self.family in ("poisson", "gamma")
        if _has_classes(self):
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=False)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    @property
    def _distribution(self) -> Distribution:
        """The record of `family`: its link, its deviance and their derivatives."""
        return DISTRIBUTIONS[one_of("family", self.family, get_args(Family))]

    @checks_keywords
    def fit(self, X: Container, y: Container = None, sample_weight: Container = None) -> Self:
        """Fit as `estimation` says, with the penalty if there is one.

        Parameters
        ----------
        X : frame or 2-D array
            The columns that the formula names; an array's are x0, x1 and so on.
        y : array, optional
            Left out with a formula. If X lacks the response, these are the values of the formula's
            whole left side: for "log(y) ~ x", the logs.
        sample_weight : array, optional
            The weight of each row's deviance.

        Returns
        -------
        self
            This model, fitted.
        """
        distribution, alpha = self._distribution, checked_alpha(self.alpha)
        coding, problem, weights, plan = self._planned(X, y, sample_weight)
        if plan.repeats_rows and weights is not None:
            problem, weights = problem.take(rows_of_trials(weights)), None
        if plan.is_plain:
            fit = fit_glm(problem, distribution, weights, alpha)
        else:
            fit, plan = fit_by_plan(problem, weights, alpha, plan)
        self.coding_, self._plan, self.estimation_ = coding, plan, plan.name
        first, self.separates_ = int(problem.has_intercept), fit.separates
        self.terms_, self._is_kept = list(problem.names[first:]), ~fit.aliased
        self.parameters_, self._divergence = fit.coefficients, fit.divergence
        self.aliased_ = [problem.names[column] for column in np.flatnonzero(fit.aliased)]
        if self._fixed_coding:
            # Dropping a column would change what the others mean, so none of them is estimated.
            self._divergence = np.where(fit.tangled, np.nan, fit.divergence)
            self._is_kept = self._fixed_columns
            self.terms_, self.aliased_ = self._fixed_terms, self._fixed_aliased + self.aliased_
        elif self.aliased_:
            self.coding_ = self.coding_.with_columns(self._is_kept)
            self.parameters_ = fit.coefficients[self._is_kept]
            self._divergence = fit.divergence[self._is_kept]
        self._effects = []
        for labels, of_level in zip(problem.effects, fit.effects, strict=True):
            totals: Array = np.bincount(labels.codes, weights, labels.n_levels)
            # A level that separates has no finite effect, and so no part in the average.
            totals = totals * (np.bincount(labels.codes, fit.is_used, labels.n_levels) > 0)
            average = totals @ of_level / totals.sum()
            self._effects.append((Indicators(labels.levels, totals), np.append(of_level, average)))
        return self

    def _parsed(self, columns: list[str]) -> ParsedFormula:
        """The formula and the offset, parsed. A dot may stand for these columns."""
        if not isinstance(self.formula, str | None):
            given = as_given("formula", self.formula)
            raise InputError(f'{given} is not allowed. Give a text, such as "y ~ x + z".')
        if not isinstance(self.offset, str | None):
            raise InputError(
                f"{keyword('offset')} must name a column, so that it stays with its rows. Put the "
                f"values in the table, and give as in {keyword('offset', 'log(years)')}."
            )
        return parse_formula(self.formula, columns, self.offset)

    def _learned_matrix(
        self, X: Container, y: Container = None, sample_weight: Container = None
    ) -> ModelMatrix:
        """Make the matrix that `fit` would work on, aliased columns included, without fitting."""
        return copy.copy(self)._learn(X, y, sample_weight)[1]

    def _planned(
        self, X: Container, y: Container, sample_weight: Container
    ) -> tuple[Coding, ModelMatrix, Floats | None, FitPlan]:
        """What to fit, and how. Any term whose levels would bias the fit is a fixed effect here."""
        asked = one_of("estimation", self.estimation, get_args(Estimation))
        coding, problem, weights, reader, values = self._learn(X, y, sample_weight)
        if self._fixed_coding:
            return coding, problem, weights, self._plan
        formula, is_logistic = coding.formula, _has_classes(self)
        if asked == "conditional" and not (is_logistic and formula.effects):
            raise InputError(
                f"The conditional likelihood needs {keyword('family', 'binomial')} and a fixed "
                'effect, as in "y ~ x | id". Leave out the estimation for any other model.'
            )
        if not is_logistic:
            return coding, problem, weights, FitPlan()
        dummies = {} if self.alpha or asked == "ml" else dummy_terms(formula, values)
        if crowded := crowded_terms(problem, weights, dummies):
            terms = tuple(term for term in formula.terms if term not in crowded)
            effects = (*formula.effects, *crowded)
            formula = replace(formula, terms=terms, effects=effects, has_intercept=False)
            counts = np.ones(reader.n_rows) if weights is None else weights
            coding = Coding.learn(formula, values, counts)
            problem = coding.model_matrix(reader, problem.response, values)
        plan = plan_fit(
            problem, weights, formula, "corrected" if self._prefers_correction else asked
        )
        return coding, problem, weights, replace(plan, absorbed=crowded)

    def _learn(
        self, X: Container, y: Container, sample_weight: Container
    ) -> tuple[Coding, ModelMatrix, Floats | None, FactorReader, Values]:
        X = as_table(X)
        reader, coding = FactorReader(X), self._fixed_coding
        formula = coding.formula if coding else self._parsed(list(reader.keys))
        if self.formula is None:
            validate_data(self, X, y, skip_check_array=True)
            self._columns_in = list(reader.keys)
        else:
            self.n_features_in_ = len(formula.columns)
            self.feature_names_in_ = np.array(formula.columns, object)
        if y is None:
            reader.require([*formula.response_columns, *formula.named])
        target = read_target(formula, reader, y)
        if _has_classes(self):
            self.classes_ = two_classes(target)
        response = self._numeric(target)
        weights = None if sample_weight is None else as_weights(sample_weight, response)
        values = {factor: reader.values(factor) for factor in formula.factors}
        for factor in formula.factors if y is None else ():
            check_baseline(factor, values[factor])
        counts = np.ones(len(response)) if weights is None else weights
        coding = coding or Coding.learn(formula, values, counts)
        return coding, coding.model_matrix(reader, response, values), weights, reader, values

    def _numeric(self, target: Array) -> Floats:
        """The response as the solver takes it."""
        if _has_classes(self):
            return (target == self.classes_[1]).astype(float)
        response = as_targets(target)
        check_response(response, self._distribution)
        return response

    def _model_matrix(self, X: Container, y: Container = None) -> ModelMatrix:
        """Make the matrix that `parameters_` multiplies, with the coding that the fit learned."""
        reader = self._reader(X)
        response = np.full(reader.n_rows, np.nan) if y is None else self._numeric(np.asarray(y))
        return self.coding_.model_matrix(reader, response)

    def _reader(self, X: Container) -> FactorReader:
        check_is_fitted(self)
        X = as_table(X)
        if self.formula is None:
            validate_data(self, X, reset=False, skip_check_array=True)
        reader = FactorReader(X)
        if self.formula is None:  # the columns go by position, as in scikit-learn
            reader.keys = dict(zip(self._columns_in, reader.keys.values(), strict=True))
        return reader

    def _keep_coding(self, fitted: "GLM") -> Self:
        """Make later fits use another fit's levels, centres, knots and plan, as a bootstrap must.

        Parameters
        ----------
        fitted : GLM
            The fit to all the rows.

        Returns
        -------
        self
            This model, still unfitted.
        """
        self._fixed_coding, self._fixed_columns = fitted.coding_, fitted._is_kept
        self._fixed_terms, self._fixed_aliased = fitted.terms_, fitted.aliased_
        self._plan = fitted._plan.for_resamples(fitted._is_kept)
        return self

    def _with_parameters(self, values: Floats) -> Self:
        """Make a copy of the fit that has other coefficients."""
        changed = copy.copy(self)
        changed.parameters_, changed._divergence = values, np.zeros(len(values))
        return changed

    @property
    def estimates_(self) -> Floats:
        """The `parameters_`, but infinite or NaN where the data give no estimate."""
        with np.errstate(invalid="ignore"):
            return np.where(self._divergence == 0, self.parameters_, self._divergence * np.inf)

    @property
    def fit_intercept(self) -> bool:
        """Whether the fit has an intercept."""
        return self.coding_.formula.has_intercept

    @property
    def intercept_(self) -> float:
        """The intercept, or 0 if there is none."""
        return float(self.estimates_[0]) if self.fit_intercept else 0.0

    @property
    def coef_(self) -> Floats:
        """The slope of each of `terms_`."""
        found = np.full(len(self._is_kept), np.nan)
        found[self._is_kept] = self.estimates_
        return found[int(self.fit_intercept) :]

    def _linear(self, X: Container) -> Floats:
        return self._linear_predictor(self._model_matrix(X))

    def _linear_predictor(self, rows: ModelMatrix) -> Floats:
        """Predict on the scale of the link, from a matrix that is made already."""
        linear = rows.matrix @ self.parameters_ + (0 if rows.offset is None else rows.offset)
        for labels, (known, of_level) in zip(rows.effects, self._effects, strict=True):
            linear += of_level[known.codes(labels.levels.tolist())][labels.codes]
        return linear

    def predict(self, X: Container) -> Array:
        """Predict the mean of the response as the formula transforms it, or else its class.

        A level that the fit never saw counts as an average level.

        Parameters
        ----------
        X : frame or 2-D array
            New rows, with the columns that `fit` used.

        Returns
        -------
        array
            A value for each row.
        """
        linear = self._linear(X)
        if _has_classes(self):
            return self.classes_[(linear > 0).astype(int)]
        return self._distribution.mean(linear)

    @available_if(_has_classes)
    def decision_function(self, X: Container) -> Floats:
        """Predict the log odds of the second class.

        Parameters
        ----------
        X : frame or 2-D array
            New rows, with the columns that `fit` used.

        Returns
        -------
        array
            A value for each row.
        """
        return self._linear(X)

    @available_if(_has_classes)
    def predict_proba(self, X: Container) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : frame or 2-D array
            New rows, with the columns that `fit` used.

        Returns
        -------
        array
            A column for each of `classes_`.
        """
        return self._distribution.mean(np.outer(self._linear(X), [-1, 1]))

    def score(self, X: Container, y: Container = None, sample_weight: Container = None) -> float:
        """Score the predictions, as scikit-learn's estimators do.

        Parameters
        ----------
        X : frame or 2-D array
            The columns that the formula names.
        y : array, optional
            The response, as in `fit`.
        sample_weight : array, optional
            The weight of each row.

        Returns
        -------
        float
            The accuracy for "binomial", and otherwise R².
        """
        check_is_fitted(self)
        target = read_target(self.coding_.formula, FactorReader(as_table(X)), y)
        mixin: Any = ClassifierMixin if _has_classes(self) else RegressorMixin
        return float(mixin.score(self, X, target, sample_weight))
