"""The subcommands that show why a model scores as it does."""

from typing import TYPE_CHECKING, Any

import refold
from refold.cli import options
from refold.cli.options import Names, given, items, option

if TYPE_CHECKING:
    from refold.cli.invocation import Invocation


def learning_curve(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    sizes: Names = option(
        "Sizes of the training set, as fractions or as numbers of rows, groups or times; five "
        "from a tenth to all if unsaid.",
        "A,B",
    ),
    grid: Names = option(options.GRID_HELP, "NAME=VALUES"),
) -> Any:
    """Would more data help? The score against the size of the training set.

    \b
    Examples:
      refold learning-curve example:auto --target mpg
      refold learning-curve example:auto --target mpg --model tree --sizes 25,100,300
    """
    from refold.cli.grid import value
    from refold.cli.model_inputs import model_inputs

    invocation.refuse("for a learning curve", n_resamples=scoring.n_resamples)
    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    counts: dict[str, Any] = given(sizes=list(map(value, items(sizes))) or None)
    return refold.learning_curve(
        inputs.candidate.tuned(inputs.keywords), **inputs.keywords, **counts
    )


def importance(
    invocation: "Invocation",
    variables: options.VariableOptions,
    modelling: options.ModelOptions,
    scoring: options.ScoringOptions,
    shuffle: Names = option(
        "Features to shuffle in turn; all if unsaid. NAME=A,B shuffles a set together. Repeat for "
        "several.",
        "A,B",
    ),
    grid: Names = option(options.GRID_HELP, "NAME=VALUES"),
) -> Any:
    """Which features does my model rely on? Its score with each one shuffled.

    \b
    Examples:
      refold importance example:auto --target mpg
      refold importance example:auto --target mpg --shuffle year --shuffle bulk=weight,displacement
    """
    from refold.cli.model_inputs import model_inputs

    inputs = model_inputs(invocation, variables, modelling, scoring, grid)
    sets = {} if shuffle else {name: [name] for name in inputs.features}
    for text in shuffle or ():
        name, _, members = text.partition("=")
        is_set = "=" in text and text not in inputs.features
        found = {name.strip(): items([members])} if is_set else {it: [it] for it in items([text])}
        for name, each in found.items():
            if not each or sets.setdefault(name, each) != each:
                raise refold.InputError(
                    f"--shuffle {text} does not make a new set. Give each set a name of its own, "
                    "and all its features at once: NAME=A,B."
                )
    columns = {
        name: [c for it in each for c in inputs.columns_of(it)] for name, each in sets.items()
    }
    invocation.options["features"] = "--shuffle"
    model = inputs.candidate.tuned(inputs.keywords)
    return refold.importance(model, **inputs.keywords, features=columns)
