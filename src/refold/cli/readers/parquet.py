"""Parquet files, whose columns keep their types."""

from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from refold.cli.readers.sheet import Sheet
from refold.cli.readers.wanted import WantedColumns
from refold.data.errors import InputError


def read_parquet(path: Path, wanted: WantedColumns) -> Sheet:
    try:
        with path.open("rb") as stream:
            file = ParquetFile(stream)
            names = file.schema_arrow.names
            sheet = Sheet(names, [], wanted, "row")
            for batch in file.iter_batches(columns=[names[at] for at in sheet.positions]):
                rows = range(sheet.n_rows + 1, sheet.n_rows + 1 + len(batch))
                sheet.add(rows, {at: batch[names[at]] for at in sheet.positions})
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"The file cannot be read as Parquet ({error}).") from None
    return sheet
