"""The `refold` program: its commands, and the options that all of them take."""

import atexit
import gc
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import typer
from typer.core import TyperCommand

from refold import __version__
from refold.cli.commands import COMMANDS
from refold.cli.options import DesignOptions, FileOptions, RunOptions

_SHARED = {"design": DesignOptions, "running": RunOptions, "reading": FileOptions}
_FILE = typer.Argument(
    metavar="FILE",
    help="CSV, TSV, Excel, Parquet or JSON Lines, gzipped or not; - for standard input; "
    "or example:auto, default, hitters, portfolio or wage.",
)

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


_VERSION = typer.Option(
    False, "--version", callback=_show_version, help="Show the version and exit."
)


@app.callback()
def overview(version: bool = _VERSION) -> None:
    """Resampling for a table in a file: how sure is this number, could it be chance, how good is
    my model, and which should I pick?

    \b
    Examples:
      refold bootstrap example:auto --stat "median(mpg)"
      refold tune example:auto --target mpg --features horsepower --grid degree=1:10
      refold cv --help
    """


class _Command(TyperCommand):
    """A command whose help lists the aggregates, and which knows other libraries' keywords.

    Both load NumPy, so they are imported only when they are needed.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer does not export the class of an unknown option
            if hasattr(error, "possibilities"):
                error.possibilities = self._meant(vars(error)["option_name"]) or error.possibilities
            raise

    def _meant(self, unknown: str) -> list[str]:
        """The option that does what another library's keyword does, if this command has one."""
        from refold.cli.invocation import OPTION_NAMES
        from refold.data.keywords import our_keywords

        options = {parameter.name: parameter.opts[0] for parameter in self.params}
        keywords = our_keywords(unknown.lstrip("-").replace("-", "_"))
        names = [OPTION_NAMES.get(keyword, keyword) for keyword in keywords]
        return [options[name] for name in names if name in options][:1]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from refold.statistics.aggregates import AGGREGATES, metric_names

        lists = {f"{{{task}}}": metric_names(task) for task in ("regression", "classification")}
        lists["{aggregates}"] = list(AGGREGATES)
        for option in self.params:
            for placeholder, names in lists.items():
                if placeholder in (text := getattr(option, "help", None) or ""):
                    option.help = text.replace(placeholder, ", ".join(names))  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)


def _register(command: Callable[..., Any]) -> None:
    """Add a command, whose parameters are the invocation, groups of options, and single options."""
    parameters = list(inspect.signature(command).parameters.values())[1:]
    groups = {item.name: item.annotation for item in parameters if item.default is item.empty}

    def run(context: typer.Context, file: str, **values: Any) -> None:
        from refold.cli.invocation import Invocation

        options = {parameter.name: parameter.opts[0] for parameter in context.command.params}
        for name, group in (groups | _SHARED).items():
            values[name] = group(*(values.pop(field.name) for field in fields(group)))
        invocation = Invocation(command.__name__, file, options, *map(values.pop, _SHARED))
        raise typer.Exit(invocation.run(lambda: command(invocation, **values)))

    # Typer reads the options from the signature, so `run` is given one with the groups unpacked.
    declared = _options(groups.values())
    declared += [(item.name, item.annotation, item.default) for item in parameters[len(groups) :]]
    declared += _options(_SHARED.values())
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    unpacked = [keyword("context", annotation=typer.Context)]
    unpacked.append(keyword("file", annotation=str, default=_FILE))
    for name, annotation, field in declared:
        unpacked.append(keyword(name, annotation=annotation, default=field.metadata["option"]))
    run.__signature__ = inspect.Signature(unpacked)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in unpacked}
    name, help = command.__name__.replace("_", "-"), inspect.getdoc(command) or ""
    summary = help.partition("\n")[0]
    app.command(name, cls=_Command, help=help, short_help=summary, no_args_is_help=True)(run)


def _options(groups: Iterable[Any]) -> list[tuple[str, Any, Any]]:
    """The name, type and declaration of each option in these groups."""
    return [(field.name, field.type, field) for group in groups for field in fields(group)]


for _command in COMMANDS:
    _register(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program, on the command line's arguments unless others are given."""
    # Sweeping the libraries' objects, as they load and at exit, would take a fifth of a short run.
    gc.set_threshold(400_000)  # more than they make
    atexit.register(gc.freeze)
    # Typer would expand * and ? in an expression on Windows.
    app(arguments, prog_name="refold", windows_expand_args=False)
