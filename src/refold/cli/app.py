"""The `refold` program: its commands, and the options that all of them take."""

import atexit
import dataclasses
import gc
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from refold import __version__
from refold.cli.commands import models as model_commands
from refold.cli.commands import statistics as statistic_commands
from refold.cli.options import DesignOptions, File, FileOptions, RunOptions

# Plain help starts at once, and cannot take a user's brackets for markup.
app = typer.Typer(
    rich_markup_mode=None,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"refold {__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Resampling for a table in a file: how sure is this number, could it be chance, how good is
    my model, and which should I pick?

    \b
    Examples:
      refold bootstrap example:auto --stat "median(mpg)"
      refold tune example:auto --target mpg --features horsepower --grid degree=1:10
      refold cv --help
    """


class _CommandWithNames(TyperCommand):
    """Puts the names of aggregates into its help when that is shown, since they load NumPy."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from refold.statistics.aggregates import AGGREGATES, metric_names

        lists = {
            "{aggregates}": list(AGGREGATES),
            "{regression}": metric_names("regression"),
            "{classification}": metric_names("classification"),
        }
        for option in self.params:
            for placeholder, names in lists.items():
                if placeholder in (text := getattr(option, "help", None) or ""):
                    option.help = text.replace(placeholder, ", ".join(names))  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)


def _register(command: Callable[..., Any]) -> None:
    """Add `command(invocation, ...)`, where a dataclass parameter stands for a group of options."""
    declared = list(inspect.signature(command).parameters.values())[1:]
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation
        for parameter in declared
        if dataclasses.is_dataclass(parameter.annotation)
    }
    shared = {"design": DesignOptions, "running": RunOptions, "reading": FileOptions}

    def run(context: typer.Context, file: str, **values: Any) -> None:
        from refold.cli.invocation import Invocation

        options = {parameter.name: parameter.opts[0] for parameter in context.command.params}
        for name, group in (groups | shared).items():
            values[name] = group(*(values.pop(field.name) for field in dataclasses.fields(group)))
        invocation = Invocation(
            command.__name__, file, options, **{name: values.pop(name) for name in shared}
        )
        raise typer.Exit(invocation.run(lambda: command(invocation, **values)))

    # Typer reads the options from the signature, so `run` is given one with the groups unpacked.
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        inspect.Parameter("file", keyword, annotation=File),
    ]
    for parameter in declared:
        parameters += _options(groups[parameter.name]) if parameter.name in groups else [parameter]
    parameters += [parameter for group in shared.values() for parameter in _options(group)]
    signature = inspect.Signature([parameter.replace(kind=keyword) for parameter in parameters])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    help = inspect.getdoc(command) or ""
    summary = help.partition("\n")[0]
    app.command(
        command.__name__, cls=_CommandWithNames, help=help, short_help=summary, no_args_is_help=True
    )(run)


def _options(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


for _command in (
    statistic_commands.bootstrap,
    statistic_commands.permute,
    model_commands.cv,
    model_commands.tune,
    model_commands.compare,
    model_commands.subset,
    model_commands.bag,
):
    _register(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program, on the command line's arguments unless others are given."""
    # Sweeping the libraries' objects, as they load and at exit, would take a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Typer would expand * and ? in an expression on Windows.
    app(arguments, prog_name="refold", windows_expand_args=False)
