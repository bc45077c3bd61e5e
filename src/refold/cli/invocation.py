"""One run of a command: check where results go, work, save and print, or say what is wrong."""

import json
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from refold.cli import output
from refold.cli.messages import for_command, say
from refold.cli.options import DesignOptions, FileOptions, RunOptions
from refold.cli.readers.names import TypedRoles
from refold.cli.readers.sheet import Sheet
from refold.cli.readers.table import located
from refold.data.errors import InputError, shown, whole_number
from refold.results.result import Result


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
    _stack: ExitStack = field(default_factory=ExitStack)

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that every verb takes."""
        seed, n_jobs = self.running.seed, self.running.n_jobs
        return {"nan_policy": self.design.nan_policy, "rng": seed, "n_jobs": n_jobs}

    def roles(self, **others: Sequence[str] | str | None) -> TypedRoles:
        """The roles that were given, among --groups, --strata and the command's `others`."""
        roles = {"groups": self.design.groups, "strata": self.design.strata, **others}
        return {
            role: [typed] if isinstance(typed, str) else typed
            for role, typed in roles.items()
            if typed
        }

    def refuse(self, circumstance: str, **values: object) -> None:
        """Refuse any of these options that was given: one that does nothing shows a mistake."""
        for name, value in values.items():
            if value is not None and value is not False:
                raise InputError(f"{self.options[name]} has no meaning {circumstance}. Remove it.")

    @property
    def is_folder(self) -> bool:
        return self.file != "-" and located(self.file).is_dir()

    def check_outputs(self, others: Mapping[str, Path | None], *inputs: str | None) -> None:
        """Refuse now what could not be saved later. The arguments are a command's other files."""
        files = [self.file, *filter(None, inputs)]
        sources = [None if file == "-" else located(file) for file in files]
        output.check(
            {"--output": self.running.output, "--plot": self.running.plot, **others}, sources
        )

    def run(self, work: Callable[[], Result]) -> int:
        """Do the work, save and print its result, and return the exit status."""
        if hasattr(sys.stdout, "reconfigure"):  # a label may not fit the terminal's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        with self._stack, warnings.catch_warnings(record=True) as warned:
            try:
                self._prepare()
                result = work()
                output.save(result, self.running.output, self.running.plot)
            except InputError as error:
                say(f"error: {for_command(error.message, self.options, self.sheet)}")
                return 2
            except (OSError, ValueError) as error:  # such as a model's complaint about a setting
                say(f"error: {error}")
                return 2
            except (MemoryError, BrokenExecutor):
                say(
                    "error: Memory ran out or a worker was killed. Use less data or fewer --n-jobs."
                )
                return 1
            # Many fits repeat one warning, with figures of their own after its first sentence.
            openings = (str(warning.message).split(". ")[0].strip() for warning in warned)
            for opening in dict.fromkeys(openings):
                say(f"warning: {opening.splitlines()[0]}")
            for note in result.notes:
                say(f"note: {for_command(note, self.options, self.sheet)}")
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
