"""The CSV reader: it infers the dialect, the header and the first data line, then calls pandas.

Error messages start in lower case, because `open_csv` prefixes them with the path.
"""

__lazy_modules__ = ["pandas"]

import csv
import gzip
import io
import re
import reprlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_N_PREVIEW_ROWS = 300  # lines with numbers from which the format is inferred
_MAX_PREVIEW_LINES = 100_000  # searched for those rows; a recording may start with missing samples
_MAX_SPACING_LINES = 5  # more empty lines than this above the data are missing samples
_CELLS_PER_CHUNK = 2**19  # bounds the memory of parsing
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # excludes spreadsheet errors such as #DIV/0!
_NUMBER = re.compile(r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf)", re.ASCII | re.I)
TIMESTAMP = re.compile(r"(\d+[-./]\w+[-./]\d+[ T]+)?\d+(:\d\d)+([.,]\d{3,})?[\d.:+Z-]*( [AP]M)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NA_VALUES = ("", "-", "NA", "N/A", "#N/A", "n/a", "nan", "NaN", "NAN", "null", "NULL", "None")
_UNIT = re.compile(r"\W*([muµμ\ufffd]?V|(?i:(adc )?(counts|units)|adu|lsb|a\.u))\W*")


class CsvTable(NamedTuple):
    """The location and the dialect of the table in a CSV file."""

    path: Path
    first_line: int  # 1-based line number of the first data row
    separator: str
    decimal: str
    header: list[str] | None
    preview: list[list[str]]  # the cells of the first data rows
    max_cells: int  # in a row of the preview, including trailing empty cells
    is_double_spaced: bool

    @property
    def n_columns(self) -> int:
        """The number of columns, excluding trailing empty ones."""
        return len(self.header) if self.header else mode(map(len, self.preview))

    def is_numeric(self, column: int) -> bool:
        """Return True if at most half of the column's cells in the preview are text."""
        cells = [row[column] for row in self.preview if column < len(row)]
        return 2 * sum(map(_is_text, cells)) <= len(cells)

    def iter_chunks(self, skip_empty_rows: bool = True) -> Iterator["pd.DataFrame"]:
        """Yield the rows in DataFrames indexed by line number. An empty line is a row of NaN."""
        with _open_text(self.path) as file:
            for _ in range(self.first_line - 1):
                file.readline()
            reader = pd.read_csv(
                file,
                sep=r"\s+" if self.separator == " " else self.separator,
                decimal=self.decimal,
                names=range(self.max_cells),
                index_col=False,
                na_values=_NA_VALUES,
                skipinitialspace=True,
                skip_blank_lines=False,
                chunksize=max(_CELLS_PER_CHUNK // self.max_cells, 1),
                low_memory=False,
            )
            try:
                for chunk in reader:
                    chunk.index += self.first_line
                    self._check_no_extra_cells(chunk)
                    chunk = chunk.iloc[:, : self.n_columns]
                    yield chunk.dropna(how="all") if skip_empty_rows else chunk
            except pd.errors.ParserError as error:
                raise ValueError(
                    f"counting from line {self.first_line}: {str(error).strip()}. Delete the extra "
                    "cell, or the unclosed quote."
                ) from None

    def parse_floats(self, chunk: "pd.DataFrame", allow_text: bool = False) -> np.ndarray:
        """Return a chunk as float64. Empty cells, and with `allow_text` text cells, become NaN."""
        for column in chunk.select_dtypes(exclude="number"):
            text = chunk[column].astype("string").str.strip().replace(list(_NA_VALUES), None)
            marks = str.maketrans(f"\u2212.{self.decimal}", f"-{self.decimal}.")
            values = pd.to_numeric(text.str.translate(marks), errors="coerce").astype(float)
            if not allow_text and (is_invalid := values.isna() & text.notna()).any():
                line = is_invalid.idxmax()
                raise ValueError(
                    f"line {line}, column {column + 1}: {reprlib.repr(text[line])} is not a "
                    "number. Correct it, or delete the line if it is a note or a header. Decimals "
                    f"follow a {self.decimal!r} in this file; thousands separators are unsupported."
                )
            chunk = chunk.copy()
            chunk[column] = values
        return chunk.to_numpy(np.float64)

    def _check_no_extra_cells(self, chunk: "pd.DataFrame") -> None:
        if (has_extra := chunk.iloc[:, self.n_columns :].notna().any(axis=1)).any():
            raise ValueError(
                f"line {has_extra.idxmax()} has more than the table's {self.n_columns} column(s). "
                "Delete the extra cells. If commas separate columns, write decimals with a point."
            )


@contextmanager
def open_csv(path: Path) -> Iterator[CsvTable]:
    """Infer the table of a file. Any ValueError inside the context is prefixed with `path`."""
    try:
        yield _infer_table(path)
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, RuntimeError) as error:
        compression = "zip" if path.suffix.lower() == ".zip" else "gzip"
        raise ValueError(
            f"{path}: unsupported, truncated or invalid {compression} file ({error}). Extract it, "
            f"copy it again, or remove the suffix {path.suffix} if it is plain text."
        ) from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None


def _open_text(path: Path) -> io.TextIOWrapper:
    file: Any
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|$)", name)]
            if len(names) != 1:
                raise ValueError(f"the archive holds {len(names)} files, expected 1. Extract it.")
            file = archive.open(names[0])
    else:
        file = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb")
    # Numbers are the same in every common encoding, so a decoding error affects only text.
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def _infer_table(path: Path) -> CsvTable:
    lines = _read_preview(path)
    # The second half of the preview is taken to be data, below any title or header.
    examples = [line.strip(" \n") for line in lines.values() if _has_number(line)]
    examples = examples[len(examples) // 2 :]
    separator = _infer_separator(examples, lines)
    n_numbers = max((_count_numbers(_split_cells(line, separator)) for line in examples), default=0)

    # A title or a header has far fewer numbers. A corrupt row has nearly as many, and is data.
    rows = {index: _split_cells(line.removeprefix("#"), separator) for index, line in lines.items()}
    time_pattern = TIMESTAMP if examples and TIMESTAMP.match(examples[-1].strip("\"'")) else _NUMBER
    data_lines = [
        index
        for index, row in rows.items()
        if not _COMMENT.match(lines[index])
        and not _is_numeric_header(row)
        and (
            2 * _count_numbers(row) > n_numbers
            or not any(map(_is_text, row))
            or (time_pattern.fullmatch(row[0]) and separator in lines[index] and separator != " ")
        )
    ]
    if not data_lines or not n_numbers:
        raise ValueError("no rows of numbers found.")
    if len(data_lines) > 1 and data_lines[0] == min(rows) and _has_range_header([*rows.values()]):
        del data_lines[0]
    start = data_lines[0]
    preview = [rows[index] for index in data_lines]
    max_cells = max(len(_split_cells(lines[index], separator, strip="")) for index in data_lines)

    preamble = [index for index in rows if index < start]
    n_columns = mode(map(len, preview))
    headers = [rows[index] for index in preamble if n_columns <= len(rows[index]) <= max_cells]
    if not headers and start - 1 in rows and not _count_numbers(previous := rows[start - 1]):
        headers = [previous] if len(previous) > n_columns else []  # it names rarely filled columns
        max_cells = max(max_cells, len(previous))
    if len(headers) > 1 and headers[-1] == rows.get(start - 1):
        is_partial_row = any(map(_is_text, headers[-1])) and _count_numbers(headers[-1])
        if is_partial_row or headers[-1] == headers[-2]:
            line = next(index for index in preamble if rows[index] == headers[-1])
            raise ValueError(
                f"line {line}: {reprlib.repr(lines[line].strip())} may be a header, or data with "
                "text in it. Delete the line, or replace the text by a number or NaN."
            )
    if len(headers) > 1 and any(map(_UNIT.fullmatch, headers[-1])):
        headers.pop()  # a row of units below the column names
    preamble_end = max(preamble, default=0) + 1
    return CsvTable(
        path=path,
        first_line=preamble_end if start - preamble_end > _MAX_SPACING_LINES else start,
        separator=separator,
        decimal="." if separator == "," else _infer_decimal(preview),
        header=headers[-1] if headers else None,
        preview=preview,
        max_cells=max_cells,
        is_double_spaced=bool((np.diff(data_lines) > 1).all()),
    )


def _read_preview(path: Path) -> dict[int, str]:
    """Return the first non-empty lines of a file, keyed by 1-based line number."""
    lines = {}
    n_with_numbers = 0
    with _open_text(path) as file:
        for index, line in enumerate(islice(file, _MAX_PREVIEW_LINES), 1):
            if "\0" in line:
                raise ValueError(
                    f"line {index} is not UTF-8 text. Save UTF-16 or a workbook as 'CSV UTF-8', "
                    "and end an archive's name in .gz or .zip."
                )
            if line.strip(",; \t\n"):
                lines[index] = line
            n_with_numbers += _has_number(line)
            if n_with_numbers == _N_PREVIEW_ROWS:
                break
    return lines


def _infer_separator(examples: list[str], lines: dict[int, str]) -> str:
    """Return the first separator that most data lines in `examples` contain, or else ";"."""
    unquoted = [re.sub('"[^"]*"', "", _remove_timestamps(line)) for line in examples]
    common = [char for char in ";\t, " if 2 * sum(char in row for row in unquoted) > len(unquoted)]
    if common != [","] or not all(map(_NUMBER.fullmatch, examples)):
        return common[0] if common else ";"
    # Each line is two integers, or one number with a decimal comma.
    first = next(index for index, line in lines.items() if _NUMBER.fullmatch(line.strip()))
    header = _split_cells(lines.get(first - 1, ""), ",")
    if len(header) == 1 or any(re.search(r"^\D0,|,0\d", line) for line in examples):
        return ";"
    counts = [int(line.partition(",")[0].replace("\u2212", "-") or 0) for line in examples]
    if (np.diff(counts) > 0).all() or (header and not _UNIT.fullmatch(header[-1])):
        return ","
    raise ValueError(
        f"line {first}: {lines[first].strip()!r} may be two columns, or one with a decimal comma. "
        "Add a header that names each column."
    )


def _infer_decimal(rows: list[list[str]]) -> str:
    numbers = [cell for row in rows for cell in row if _NUMBER.fullmatch(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    if len(with_comma) <= sum("." in cell for cell in numbers):
        return "."
    if all(map(_THOUSANDS.fullmatch, with_comma)):
        raise ValueError(
            f"the comma in {with_comma[0]!r} may mark decimals or thousands. Write decimals with a "
            "point, and no thousands separator."
        )
    return ","


def _split_cells(line: str, separator: str, strip: str = ",; \t") -> list[str]:
    """Return a line's cells. `strip` removes the trailing empty cells that spreadsheets write."""
    line = " ".join(line.split()) if separator == " " else line.rstrip("\n" + strip)
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip().strip("'") for cell in cells]


def _remove_timestamps(line: str) -> str:
    return TIMESTAMP.sub("", line) if ":" in line else line  # the pattern is slow on long lines


def _has_number(line: str) -> bool:
    return bool(re.search(r"\d", _remove_timestamps(line)))


def _is_text(cell: str) -> bool:
    return cell not in _NA_VALUES and not _NUMBER.fullmatch(cell)


def _count_numbers(row: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row)


def _has_range_header(rows: list[list[str]]) -> bool:
    """Return True if the first row is the header 0, 1, ... and not a row of integer data."""
    first_row, *other_rows = rows
    below = [cell.lstrip("-") for row in other_rows for cell in row[:1]]  # in the first column
    is_data = any(map(str.isdigit, below)) if len(first_row) == 1 else below[:1] == ["1"]
    return first_row == [*map(str, range(len(first_row)))] and not is_data


def _is_numeric_header(row: list[str]) -> bool:
    """Return True for many evenly spaced numbers, or pandas' header ",0,1,..." above an index."""
    steps = np.diff(
        [
            float(cell.replace(",", ".").replace("\u2212", "-"))
            for cell in row
            if _NUMBER.fullmatch(cell)
        ]
    )
    is_evenly_spaced = len(steps) > 20 and steps.min() > 0.5 * steps.max()
    return is_evenly_spaced or row == ["", *map(str, range(max(len(row) - 1, 1)))]
