"""One run of a command: check where results go, work, save and print, or say what is wrong."""

import shlex
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from refold.cli import output
from refold.cli.options import DesignOptions, FileOptions, RunOptions
from refold.cli.output import say
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.table import located
from refold.data.errors import InputError, shown, whole_number
from refold.data.messages import ROWS, Mention, Message, numbered
from refold.engine.tally import WarningTally
from refold.results.result import Result
from refold.results.saving.formats import as_json

# The library's arguments whose options have another name.
OPTION_NAMES = {"rng": "seed", "random_state": "seed", "y": "target", "statistic": "stat"}
OPTION_NAMES |= {"n_splits": "cv", "test_size": "cv", "kind": "plot_kind"}
# What the command says in place of arguments and remedies that only Python has.
PHRASES = {
    "X": "the data",
    "data": "the data",
    "in_memory": "Give one file, not a folder.",
    "estimation": "--set estimation=ml",
}


@dataclass
class Invocation:
    """A command as it was called, with the options that every command takes."""

    command: str
    file: str
    options: dict[str, str]  # the option of each parameter, such as --n-jobs for n_jobs
    design: DesignOptions
    running: RunOptions
    reading: FileOptions
    sheet: Sheet | None = None  # FILE once it is read, so that messages can give its lines
    id_in_folder: Hashable = None  # a column of a folder that looks like an ID and repeats
    plot_kind: str | None = None  # the picture for --plot, if not the result's usual one

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that every verb takes."""
        seed, n_jobs = self.running.seed, self.running.n_jobs
        return {"nan_policy": self.design.nan_policy, "rng": seed, "n_jobs": n_jobs}

    def roles(self, **others: Sequence[str] | str | None) -> dict[str, Sequence[str]]:
        """The roles that were given, among --groups, --strata and the command's `others`."""
        roles = {"groups": self.design.groups, "strata": self.design.strata, **others}
        typed = {role: text for role, text in roles.items() if text}
        return {role: [text] if isinstance(text, str) else text for role, text in typed.items()}

    def refuse(self, circumstance: str, **values: object) -> None:
        """Refuse any of these options that was given: one that does nothing shows a mistake."""
        for name, value in values.items():
            if value is not None and value is not False:
                raise InputError(f"{self.options[name]} has no meaning {circumstance}. Remove it.")

    def plot_as(self, kind: str | None) -> None:
        """Have --plot draw the picture that --plot-kind names."""
        if self.running.plot is None:
            self.refuse("without --plot", plot_kind=kind)
        self.plot_kind = kind

    @property
    def is_folder(self) -> bool:
        return self.file != "-" and located(self.file).is_dir()

    def check_outputs(self, other_input: str | None = None, /, **others: Path | None) -> None:
        """Refuse now what could not be saved later. The arguments are a command's other files."""
        paths = {"output": self.running.output, "plot": self.running.plot, **others}
        inputs = [self.file, other_input] if other_input else [self.file]
        sources = [None if file == "-" else located(file) for file in inputs]
        output.check({self.options[name]: path for name, path in paths.items() if path}, sources)

    def run(self, work: Callable[[], Result]) -> int:
        """Do the work, save and print its result, and return the exit status."""
        if hasattr(sys.stdout, "reconfigure"):  # a label may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        with ExitStack() as stack, WarningTally(held=True) as warned:
            try:
                self._check_options()
                if self.running.scheduler:
                    _join_cluster(self.running.scheduler, stack)
                result = self._with_repeated_id(work())
                output.save(result, self.running.output, self.running.plot, self.plot_kind)
            except InputError as error:
                say(f"error: {for_command(error.message, self.options, self.sheet)}")
                return 2
            except (OSError, ValueError) as error:  # such as a model's complaint about a setting
                say(f"error: {error}")
                return 2
            except (MemoryError, BrokenExecutor):
                remedy = "Use less data or fewer --n-jobs."
                say(f"error: Memory ran out or a worker was killed. {remedy}")
                return 1
            for warning in warned.found.values():
                times = f" ({warning.count:,} times)" if warning.count > 1 else ""
                say(f"warning: {warning.opening.rstrip(':')}{times}")
            for note in result.notes:
                say(f"note: {for_command(note, self.options, self.sheet)}")
        text = as_json(result) if self.running.json else result.summary(notes=False)
        print(text, flush=True)
        return 0

    @property
    def looks_for_ids(self) -> bool:
        """Whether the heading is to name a column that may have been meant for --groups."""
        return self.command == "bootstrap" and not self.design.groups

    def _with_repeated_id(self, result: Any) -> Result:
        """The verb is given only the columns that it uses, so the others are looked at here."""
        if self.looks_for_ids and result._repeated_id is None and not result._size.n_groups:
            found = self.sheet.repeated_id() if self.sheet else self.id_in_folder
            return replace(result, _repeated_id=found)
        return result

    def _check_options(self) -> None:
        self.check_outputs()
        if self.running.seed is not None:
            whole_number("seed", self.running.seed, 0)
        try:
            "a".encode(self.reading.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InputError("--encoding is not known. Give one such as cp1252 or gbk.") from None


def _join_cluster(address: str, stack: ExitStack) -> None:
    """Send the work to a Dask cluster until the stack closes."""
    try:
        from dask.distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install "refold[cluster]".') from None
    from joblib import parallel_config

    try:
        stack.enter_context(Client(address))
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {shown(address)}: {error}") from None
    stack.enter_context(parallel_config(backend="dask"))


def for_command(message: str, options: Mapping[str, str], sheet: Sheet | None) -> str:
    """The message with the command's options for its arguments, and the file's lines for rows."""

    def word(mention: Mention) -> str:
        if mention.name != ROWS:
            return _as_option(mention, options)
        if sheet is None or max(mention.value) >= sheet.n_rows:
            return mention.text
        return numbered(sheet.unit, [sheet.line_of(row) for row in mention.value])

    text = Message(message).worded(word)
    return "T" + text[1:] if text.startswith(PHRASES["data"]) else text


def _as_option(keyword: Mention, options: Mapping[str, str]) -> str:
    """`cv="loo"` as `--cv loo`. An argument that has no option keeps Python's spelling."""
    option, value = options.get(OPTION_NAMES.get(keyword.name, keyword.name)), keyword.value
    if option is None:
        return PHRASES.get(keyword.name, keyword.text)
    if value is None or value is True:
        return option
    if value is False:
        return option.replace("--", "--no-", 1)
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return f"{option} {shlex.quote(str(value))}"
