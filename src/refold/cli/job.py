"""One run of a command: check where results go, read, work, save, print, or say what is wrong."""

import json
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from refold.cli import output
from refold.cli.files.request import Kind, Request, find
from refold.cli.files.table import FileError, Table, located, read
from refold.cli.messages import as_options, say, with_lines
from refold.cli.options import Reading, Running, Structure
from refold.data.errors import InputError, shown, whole_number
from refold.methods.result import Result

OMIT = "drop such rows with --nan-policy omit"


@dataclass
class Job:
    """`options` maps the library's keywords to this command's options."""

    command: str
    file: str
    options: dict[str, str]
    structure: Structure
    running: Running
    reading: Reading
    table: Table | None = None
    _stack: ExitStack = field(default_factory=ExitStack)

    @property
    def keywords(self) -> dict[str, Any]:
        """What every verb takes."""
        seed, n_jobs = self.running.seed, self.running.n_jobs
        return {"nan_policy": self.structure.nan_policy, "rng": seed, "n_jobs": n_jobs}

    @property
    def roles(self) -> dict[str, str | None]:
        return {"groups": self.structure.groups, "strata": self.structure.strata}

    def refuse(self, circumstance: str, **values: object) -> None:
        """An option that would do nothing is a misunderstanding, so it is never ignored."""
        for name, value in values.items():
            if value is not None and value is not False:
                raise InputError(f"{self.options[name]} has no meaning {circumstance}. Remove it.")

    @property
    def is_folder(self) -> bool:
        return self.file != "-" and located(self.file).is_dir()

    def partitioned(self, columns: Collection[str]) -> Any:
        """A folder of Parquet files, with these columns or all. Verbs read it a part at a time."""
        if self.command in ("permute", "subset", "bag"):
            raise InputError(f"{shown(self.file)} is a folder. Give {self.command} one file.")
        self.refuse("for a folder", **vars(self.reading))
        if not columns:
            return Path(self.file)
        from refold.data.partitioned import open_partitioned

        frame = open_partitioned(Path(self.file))
        names = {frame.columns[find(name, list(frame.columns))]: name for name in columns}
        return frame[list(names)].rename(columns=names)

    def read(self, wanted: Mapping[str, Kind], rest: Kind | None, file: str | None = None) -> Table:
        """Read FILE, or another file that is saved in the same way."""
        reading = self.reading
        if file is not None:  # its lines and columns are its own
            reading = replace(reading, drop=None, text=None, sheet=None, header=None, skip=None)
        name = file or self.file
        table = self._stack.enter_context(read(name, Request(wanted, rest, reading)))
        remarks = f" ({'; '.join(table.remarks)})" * bool(table.remarks)
        source = "standard input" if name == "-" else name
        say(f"Read {table.n_rows:,} row{'s' * (table.n_rows > 1)} from {source}{remarks}.")
        self.table = self.table or table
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
        return with_lines(as_options(message, self.options), self.table.sheet, self.table.n_rows)
