"""The one loop that fits many models: to splits, bags, resamples or shuffles."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

import sklearn
from sklearn.linear_model import LogisticRegression

from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.messages import Message, tagged
from refold.data.types import Ints
from refold.engine.run import run
from refold.models.adapter.copies import is_simple, shallow_copy
from refold.models.adapter.fitting import fit

T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]


def fit_many(
    fit_one: Callable[[int], T],
    count: int,
    *,
    n_jobs: int | None,
    label: str = "Fitting",
    on_threads: bool = False,
    **limits: Any,
) -> Generator[T, None, None]:
    """Yield `fit_one(0)` to `fit_one(count - 1)` in order, however many workers share them.

    `on_threads` is for fits that release the GIL. The `limits` on a chunk, such as `item_bytes`,
    are those of `run`. Close the generator to stop early.
    """

    def task(chunk: range) -> list[T]:
        return [fit_one(item) for item in chunk]

    chunks = run(task, count, compiled=on_threads, n_jobs=n_jobs, label=label, **limits)
    with closing(chunks):
        for chunk in chunks:
            yield from chunk


@dataclass(frozen=True, eq=False)
class Failure:
    """The error that stopped a model from being fitted or scored, kept as a value."""

    error: Exception
    split: int | None = None  # where it happened, if in one split

    def as_error(self, model_name: str) -> InputError:
        """The error to raise when nothing can be done without this model."""
        place = "" if self.split is None else f"{model_name} failed in split {self.split}. "
        error = InputError(f"{place}{self.reason}")
        error.__cause__ = None if isinstance(self.error, InputError) else self.error
        return error

    @property
    def reason(self) -> str:
        """The error in words, with the tags of its arguments, to quote in a message or note."""
        if isinstance(self.error, InputError):
            return tagged(self.error)
        return f"{type(self.error).__name__}: {' '.join(str(self.error).split())[:400]}"

    def __str__(self) -> str:
        return str(Message(self.reason))


def attempt(work: Callable[..., T], *arguments: Any, tolerated: Errors = Exception) -> T | Failure:
    """What `work(*arguments)` returns, or its failure. Running out of memory stays an error."""
    try:
        return work(*arguments)
    except MemoryError:
        raise
    except tolerated as error:
        return Failure(error)


@dataclass(eq=False)
class Refitter:
    """Fits copies of one model again and again, checking its parameters only the first time."""

    template: Any  # unfitted, and already seeded by `copies.seeded`
    seed: int  # for the splits of any cross-validation inside the model
    is_checked: bool = False  # whether a fit has shown the parameters to be valid
    is_finite: bool = False  # whether all that the model will read is known to be finite

    def fit(self, data: Dataset, rows: Ints | None = None) -> Any:
        """A copy of the template, fitted to these rows of the data (by default all)."""
        return fit(fresh_copy(self.template), data, self.seed, rows)

    def attempt(
        self, work: Callable[..., T], *arguments: Any, tolerated: Errors = Exception
    ) -> T | Failure:
        """What `work(*arguments)`, which fits the model and reads it, returns; or its failure."""

        def checked_once() -> T:
            with self.checking_once():
                return work(*arguments)

        return attempt(checked_once, tolerated=tolerated)

    @contextmanager
    def checking_once(self) -> Iterator[None]:
        """Skip scikit-learn's check of the parameters, once one such block has succeeded."""
        known = {"skip_parameter_validation": self.is_checked, "assume_finite": self.is_finite}
        with sklearn.config_context(**{name: True for name in known if known[name]}):
            yield
        self.is_checked = True


def fresh_copy(template: Any) -> Any:
    """A copy of an unfitted, seeded model or step. This is quicker than seeding a clone."""
    model = shallow_copy(template) if is_simple(template) else deepcopy(template)
    if type(model) is LogisticRegression and model.solver == "lbfgs":
        model.random_state = None  # it draws nothing, yet seeding is a tenth of a small fit
    return model
