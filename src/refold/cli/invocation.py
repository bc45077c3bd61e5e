"""One run of a command: check where results go, read, work, save, print, or say what is wrong."""

import json
import shlex
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from refold.cli import output
from refold.cli.messages import as_options, say, with_lines
from refold.cli.options import Reading, Running, Structure
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.table import FileError, located, read
from refold.cli.readers.wanted import Need, WantedColumns, find
from refold.cli.roles import Roles
from refold.data.containers import take
from refold.data.errors import InputError, shown, whole_number
from refold.data.kinds import Kind, kind_of
from refold.data.labels import encode_time
from refold.data.types import Container
from refold.data.values import missing_rows
from refold.results.result import Result

OMIT = "drop such rows with --nan-policy omit"


@dataclass
class Invocation:
    """`options` maps the library's keywords to this command's options."""

    command: str
    file: str
    options: dict[str, str]
    structure: Structure
    running: Running
    reading: Reading
    table: Sheet | None = None
    _stack: ExitStack = field(default_factory=ExitStack)

    @property
    def keywords(self) -> dict[str, Any]:
        """What every verb takes."""
        seed, n_jobs = self.running.seed, self.running.n_jobs
        return {"nan_policy": self.structure.nan_policy, "rng": seed, "n_jobs": n_jobs}

    def roles(self, **others: Sequence[str] | str | None) -> Roles:
        return Roles.of(groups=self.structure.groups, strata=self.structure.strata, **others)

    def refuse(self, circumstance: str, **values: object) -> None:
        """An option that would do nothing is a misunderstanding, so it is never ignored."""
        for name, value in values.items():
            if value is not None and value is not False:
                raise InputError(f"{self.options[name]} has no meaning {circumstance}. Remove it.")

    @property
    def is_folder(self) -> bool:
        return self.file != "-" and located(self.file).is_dir()

    def partitioned(self, columns: Collection[str], roles: Roles) -> tuple[Any, dict[str, Any]]:
        """A folder of Parquet files, with these columns or all, and the roles as keywords."""
        if self.command in ("permute", "subset", "bag"):
            raise InputError(f"{shown(self.file)} is a folder. Give {self.command} one file.")
        self.refuse("for a folder", **vars(self.reading))
        from refold.partitioned.reader import open_partitioned

        frame = open_partitioned(Path(self.file))
        header = list(frame.columns)
        if not columns:
            return Path(self.file), roles.keywords(header)
        names = {header[find(name, header)]: name for name in [*roles.needs(header), *columns]}
        return frame[list(names)].rename(columns=names), roles.keywords(names.values())

    def read(
        self, wanted: Mapping[str, Need], rest: Need | None, roles: Roles, file: str | None = None
    ) -> Sheet:
        """Read FILE, or another file that is saved in the same way."""
        reading = self.reading
        if file is not None:  # its lines and columns are its own
            own = ("drop", "text", "numbers", "sheet", "header", "skip")
            reading = replace(reading, **dict.fromkeys(own, None))  # type: ignore[arg-type]
        name = file or self.file
        table = read(name, WantedColumns(wanted, rest, reading, roles.needs, roles.possible_names))
        self.table = self.table or table
        remarks = f" ({'; '.join(dict.fromkeys(table.remarks))})" * bool(table.remarks)
        source = "standard input" if name == "-" else name
        say(f"Read {table.n_rows:,} row{'s' * (table.n_rows > 1)} from {source}{remarks}.")
        times = list(chain.from_iterable(roles.columns(table.columns).get("time", ())))
        for column, values in table.columns.items():
            if column in times or wanted.get(column) is Need.TIME:
                _say_span(column, values)
        return table

    def check_outputs(self, others: Mapping[str, Path | None], *inputs: str | None) -> None:
        """Refuse now what could not be saved later. Commands name any files of their own."""
        files = [self.file, *filter(None, inputs)]
        sources = [None if file == "-" else located(file) for file in files]
        output.check(
            {"--output": self.running.output, "--plot": self.running.plot, **others}, sources
        )

    def run(self, work: Callable[[], Result]) -> int:
        """The exit status."""
        if hasattr(sys.stdout, "reconfigure"):  # a label may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        with self._stack, warnings.catch_warnings(record=True) as warned:
            try:
                self._prepare()
                result = work()
                output.save(result, self.running.output, self.running.plot)
            except (FileError, OSError) as error:
                say(f"error: {error}")
                return 2
            except ValueError as error:  # an InputError, or a model's complaint about a setting
                say(f"error: {self._translated(str(error))}")
                return 2
            except (MemoryError, BrokenExecutor):
                say(
                    "error: Memory ran out or a worker was killed. Use less data or fewer --n-jobs."
                )
                return 1
            # Many fits repeat one warning, with figures of their own after its first sentence.
            for warning in dict.fromkeys(str(w.message).split(". ")[0].strip() for w in warned):
                say(f"warning: {warning.splitlines()[0]}")
            for note in result.notes:
                say(f"note: {self._translated(note)}")
        text = json.dumps(result.to_dict()) if self.running.json else result.summary(notes=False)
        print(text, flush=True)
        return 0

    def _prepare(self) -> None:
        self.check_outputs({})
        if self.running.seed is not None:
            whole_number("seed", self.running.seed, 0)
        try:
            "a".encode(self.reading.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InputError("--encoding is not known. Give one such as cp1252 or gbk.") from None
        if self.running.scheduler:
            self._join_cluster(self.running.scheduler)

    def _join_cluster(self, address: str) -> None:
        try:
            from dask.distributed import Client
        except ImportError:
            raise InputError('--scheduler needs Dask: pip install "refold[cluster]".') from None
        from joblib import parallel_config

        try:
            self._stack.enter_context(Client(address))
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {shown(address)}: {error}") from None
        self._stack.enter_context(parallel_config(backend="dask"))

    def _translated(self, message: str) -> str:
        if self.table is None:
            return as_options(message, self.options)
        return with_lines(as_options(message, self.options), self.table)


def refuse_missing(table: Sheet, names: Iterable[str], remedy: str) -> None:
    """As the verbs do, but with the file's own line and the options that apply to it."""
    for name in names:
        what, values = f"Column {shown(name)}", table.columns[name]
        if (missing := missing_rows(what, values)) is None:
            continue
        row, n_others = int(missing.argmax()), int(missing.sum()) - 1
        if kind_of(what, values) is Kind.TEXT and not table.is_typed:
            remedy += f" If it is a label, such as NA, say --text {shlex.quote(name)}."
        if row == 0 and not n_others and not table.is_typed:
            skip = table.request.skip_option(table.line_of(0))
            remedy += f" If it is a row of units, say {skip}."
        others = f", and {n_others:,} more below" * bool(n_others)
        raise FileError(f"A value is missing in {table.place(row, name)}{others}. {remedy}")


def _say_span(name: str, times: Container) -> None:
    """The first and last time show at a glance whether dates were read in the right order."""
    what = f"Column {shown(name)}"
    if (missing := missing_rows(what, times)) is not None:
        if missing.all():
            return
        times = take(times, np.flatnonzero(~missing))
    if isinstance(times, np.ndarray) and times.dtype != object:  # which need not be sorted
        times = np.array([times.min(), times.max()])
    first, last = encode_time(what, times).levels[[0, -1]]
    say(f"{what} runs from {first} to {last}.")
