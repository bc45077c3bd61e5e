"""A classifier's saved predictions: what they are, and how they become what a metric needs."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np

from refold.data.errors import InputError, as_given, listed, shown
from refold.data.kinds import is_numeric
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.data.storage import is_ordered
from refold.data.types import Array, Floats, Ints
from refold.data.values import numbers
from refold.procedures.evaluation.saved import Given, Y, add_up_to_one
from refold.scoring.heldout import Prediction
from refold.scoring.metric_lookup import positive_class
from refold.scoring.metrics import Metric

Form = Literal["classes", "probabilities", "scores"]

# Scores that say nothing of the class are this many standard errors below no correlation with it
# about once in 700 times.
_CLEARLY_BACKWARD = 3


@dataclass(frozen=True)
class Output:
    """What one model gave: a class for each row, a number for each row and class, or both."""

    what: str
    form: Form
    codes: Ints | None = None
    matrix: Floats | None = None
    precision: Any = float  # the type that the numbers came in: a float32 0.3 is not above 0.3
    assumes_positive: bool = False  # whether it is one column, taken to be the positive class's


class Classifiers:
    """The true classes, and the models' outputs in terms of them.

    The classes are in sorted order, as the columns of scikit-learn's `predict_proba` are. After
    them come any labels that only a model has.
    """

    def __init__(self, truth: Given, models: dict[str, Given], positive: Any) -> None:
        given = encode(truth.what, truth.only)
        in_order = encode(truth.what, given.levels)
        self.y, self.labels = in_order.codes[given.codes], in_order.levels.tolist()
        self.notes: dict[str, None] = {}  # each once, in order
        for model in models.values():
            names = {str(name): name for name in model.columns}
            if model.are_named and names.keys() > set(map(str, self.labels)):
                known = set(map(str, self.labels))
                self.labels += [name for text, name in names.items() if text not in known]
        self.n_classes = len(self.labels)  # labels that are predicted but never true come later
        highest = given.levels[-1] if is_ordered(truth.only) else None
        self.positive = positive_class(Labels(self.y, self._levels()), positive, highest)
        self.outputs = {name: self._output(model) for name, model in models.items()}
        self._say_if_backward()

    def _levels(self) -> Any:
        levels = np.array(self.labels, dtype=object)
        return np.array(self.labels) if is_numeric(levels) else levels

    @cached_property
    def truth(self) -> Labels:
        return Labels(self.y, self._levels())

    def default_metric(self, threshold: Any) -> str:
        """The metric that uses most of what every model gave, and the threshold if there is one."""
        forms = {output.form for output in self.outputs.values()}
        if "classes" not in forms and self.n_classes == 2:
            return "auc" if threshold is None else "accuracy"
        return "log_loss" if forms == {"probabilities"} else "accuracy"

    def _output(self, model: Given) -> Output:
        if model.is_matrix:
            return self._of_matrix(model)
        values = numbers(model.what, model.only) if is_numeric(model.only) else None
        if values is None or self.n_classes > 2:
            return Output(model.what, "classes", self._codes(model))
        is_flag = bool(((values == 0) | (values == 1)).all())
        first, second = map(_as_number, self.labels[:2])
        are_labels = bool(((values == first) | (values == second)).all())
        if are_labels:
            codes = (values == second).astype(int)
        elif is_flag:
            codes = np.where(values, self.positive, 1 - self.positive)
            self._say_positive()
        else:
            self._say_positive()
            precision, values = _precision(values), values.astype(float)
            are_chances = values.min() >= 0 and values.max() <= 1
            form: Form = "probabilities" if are_chances else "scores"
            both = self._both(values, 1 - values if are_chances else -values)
            return Output(model.what, form, matrix=both, precision=precision, assumes_positive=True)
        # 0 and 1 may also be probabilities, as those of a fully grown tree are.
        chances = np.eye(2)[codes] if is_flag else None
        return Output(model.what, "classes", codes, chances, assumes_positive=not are_labels)

    def _both(self, of_positive: Floats, of_other: Floats) -> Floats:
        return np.array([of_other, of_positive] if self.positive else [of_positive, of_other]).T

    def _say_positive(self) -> None:
        if self.labels[:2] != [0, 1] or not self.positive:
            self.notes[f"The positive class is {shown(self.labels[self.positive])}."] = None

    def _say_if_backward(self) -> None:
        """Name the models whose values look like those of the class that is not positive."""
        backward = [name for name, output in self.outputs.items() if self._is_backward(output)]
        if backward:
            positive, other = self.labels[self.positive], self.labels[1 - self.positive]
            note = (
                f"The values of {listed(backward, 5)} are clearly lower for the positive class, "
                f"{shown(positive)}, than for {shown(other)}. If they are those of {shown(other)}, "
                f"these scores are wrong: give {as_given('positive', other)}."
            )
            self.notes[note] = None

    def _is_backward(self, output: Output) -> bool:
        if not output.assumes_positive or output.matrix is None:
            return False
        with np.errstate(all="ignore"):  # a constant has no correlation
            r = np.corrcoef(output.matrix[:, self.positive], self.y == self.positive)[0, 1]
        return bool(r * math.sqrt(len(self.y)) < -_CLEARLY_BACKWARD)

    def _codes(self, model: Given) -> Ints:
        """Predicted classes as codes. A label that is never true is added, and is always wrong."""
        predicted, true = encode(model.what, model.only), self.labels[: self.n_classes]
        found, known = predicted.levels.tolist(), set(true)
        strays = [label for label in found if label not in known]
        if len(strays) == len(found) or any(isinstance(x, float) and x % 1 for x in strays):
            in_python = '{"a": ["p_cat", "p_dog", "p_fox"]}'
            example = keyword("predictions", "a=p_cat,p_dog,p_fox", text=in_python)
            raise InputError(
                f"{model.what} has {listed(strays, 3)}, where {Y} has the classes "
                f"{listed(true, 5)}. Give one of those for each row, or give the model a column "
                f"of probabilities for each class, as in {example}."
            )
        spellings = {str(label).strip().casefold(): label for label in true}
        for label in strays:
            if (meant := spellings.get(str(label).strip().casefold())) is not None:
                fault = f"{model.what} has {shown(label)}, where {Y} has {shown(meant)}"
                raise InputError(f"{fault}. Spell them alike.")
        if strays:
            self.notes[f"{model.what} has {listed(strays, 3)}, which {Y} never has."] = None
        code_of = {label: code for code, label in enumerate(self.labels)}
        codes = [code_of.setdefault(label, len(code_of)) for label in found]
        self.labels = list(code_of)
        return np.array(codes)[predicted.codes]

    def _of_matrix(self, model: Given) -> Output:
        classes, names = self.labels[: self.n_classes], list(model.columns)
        if len(names) != len(classes):
            raise InputError(
                f"{model.what} has {len(names)} columns, but {Y} has {len(classes)} classes: "
                f"{listed(classes, 5)}. Give a column for each. If {Y} lacks some of the model's "
                "classes, give a frame or dict whose columns are named as the classes."
            )
        order = _matched(names, classes) if model.are_named else None
        if order is None:
            subject = f"The columns {listed(names)}" if model.are_named else "A matrix's columns"
            self.notes[f"{subject} are taken for the classes {listed(classes)}, in turn."] = None
        columns = dict(zip(names, model.described().items(), strict=True))
        given = np.array([numbers(*columns[name]) for name in order or names]).T
        matrix = given.astype(float, copy=False)
        if add_up_to_one(matrix):
            return Output(model.what, "probabilities", matrix=matrix, precision=_precision(given))
        if len(classes) > 2:
            return Output(model.what, "scores", matrix=matrix)
        # Of two logits only the difference means anything, and the larger one is the prediction.
        margins = matrix - matrix[:, ::-1]
        return Output(model.what, "scores", matrix.argmax(axis=1), margins)

    def predictions(self, metrics: Sequence[Metric], threshold: Any) -> dict[str, Prediction]:
        """Each model's output, with all that the metrics read. One that lacks any is refused."""
        self._check_threshold(threshold, metrics)
        for metric in metrics:
            if metric.uses_positive and self.n_classes == 2:
                self._say_positive()
            if len(self.labels) > self.n_classes and self._is_upset_by_strays(metric):
                raise InputError(
                    f"{metric.name} needs the classes of {Y} alone, but some predictions are "
                    f"{listed(self.labels[self.n_classes :], 3)}. Make them one of those, or use "
                    f"{keyword('metric', 'accuracy')}, which counts them as wrong."
                )
        outputs = self.outputs.items()
        return {name: self._prediction(output, metrics, threshold) for name, output in outputs}

    def _is_upset_by_strays(self, metric: Metric) -> bool:
        """Whether a third label would turn the positive class's score into an average."""
        return self.n_classes == 2 and (metric.uses_positive or metric.needs != "values")

    def _check_threshold(self, threshold: Any, metrics: Sequence[Metric]) -> None:
        if threshold is None:
            return
        asked, forms = as_given("threshold", threshold), [o.form for o in self.outputs.values()]
        if not isinstance(threshold, Real) or not math.isfinite(threshold):
            raise InputError(f"{asked} is not allowed. Give a number, such as 0.5.")
        makes_classes = any(metric.needs == "values" for metric in metrics)
        if self.n_classes > 2 or set(forms) == {"classes"} or not makes_classes:
            raise InputError(
                f"{asked} has no effect here. It turns probabilities or scores into two classes, "
                f"for a metric that needs them, as {keyword('metric', 'f1')} does. Leave it out."
            )
        if set(forms) <= {"classes", "probabilities"} and not 0 <= float(threshold) <= 1:
            raise InputError(f"{asked} is not a probability, as the predictions are. Give 0 to 1.")

    def _prediction(self, output: Output, metrics: Sequence[Metric], threshold: Any) -> Prediction:
        probabilities = None if output.form == "scores" else output.matrix
        decisions = output.matrix if output.form == "scores" else None
        found = Prediction(self.y[:0], probabilities, output.matrix, decisions=decisions)
        for metric in metrics:
            if metric.needs == "values":
                found = replace(found, values=self._classes(output, metric, threshold))
            elif metric.needs == "decisions" and decisions is None:
                raise InputError(f"{metric.name} needs a decision function, not {output.form}.")
            elif output.matrix is None or (
                metric.needs == "probabilities" and decisions is not None
            ):
                raise _lacks_probabilities(output, metric)
            elif output.form == "classes":
                note = f"{output.what} has only 0 and 1, which are taken for its probabilities."
                self.notes[note] = None
        return found

    def _classes(self, output: Output, metric: Metric, threshold: Any) -> Ints:
        """The predicted classes: as given, or the likeliest, or by a threshold."""
        if output.codes is not None and (threshold is None or output.form == "classes"):
            return output.codes
        assert output.matrix is not None
        if self.n_classes > 2:
            self.notes["The predicted class is the one with the highest value in its row."] = None
            return output.matrix.argmax(axis=1)
        if threshold is None and output.form == "scores":
            raise InputError(
                f"{metric.name} needs classes, but {_within(output.what)} has scores outside 0 to "
                f"1. Say above which score the class is positive, as in {keyword('threshold', 0)}, "
                f"or use {keyword('metric', 'auc')}."
            )
        if threshold is None:
            rule = "A probability above 0.5 predicts the positive class"
            self.notes[f"{rule}. Give {keyword('threshold')} to move that."] = None
        cut = output.precision(0.5 if threshold is None else threshold)
        is_positive = output.matrix[:, self.positive] > cut
        return np.where(is_positive, self.positive, 1 - self.positive)


def _as_number(label: Any) -> float:
    """The number that a class is, or that its text spells. It is NaN for any other class."""
    try:
        return float(label)
    except (TypeError, ValueError):
        return math.nan


def _precision(values: Array) -> Any:
    return values.dtype.type if values.dtype.kind == "f" else float


def _lacks_probabilities(output: Output, metric: Metric) -> InputError:
    needed = "probabilities" if metric.needs == "probabilities" else "probabilities or scores"
    has, other = "only classes", "accuracy"
    if output.matrix is not None:
        is_one_column = output.matrix.shape[1] == 2 and output.codes is None
        has = "values outside 0 to 1" if is_one_column else "rows that do not add up to 1"
        other = "auc"
    return InputError(
        f"{metric.name} needs {needed}, but {_within(output.what)} has {has}. Give its "
        f"probabilities, or use {keyword('metric', other)}."
    )


def _within(what: str) -> str:
    """A name that can start a sentence, for the middle of one."""
    return what.replace("The ", "the ", 1) if what.startswith("The ") else what


def _matched(names: Sequence[Hashable], classes: Sequence[Any]) -> list[Hashable] | None:
    """The column of each class, if the names say it: "cat", or "p_cat" and the like."""
    texts = [f"{label:g}" if isinstance(label, float) else str(label) for label in classes]
    for pattern in ("{}", r"(.*[\W_])?{}\W?", r"{}[\W_].*", r"\D*{}"):
        # Longer labels choose first, so that "not_spam" is not taken for a column of "spam".
        left, chosen = list(names), {}
        for text in sorted(texts, key=len, reverse=True):
            fits = re.compile(pattern.format(re.escape(text)), re.IGNORECASE).fullmatch
            found = [name for name in left if fits(str(name))]
            if len(found) == 1:
                chosen[text] = left.pop(left.index(found[0]))
        if not left:
            return [chosen[text] for text in texts]
    return None
