"""Each format of the heartbeat CSV either loads correctly, or is rejected with its cause."""

import gzip
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_esn.datasets import load_heartbeats, make_heartbeats

X, y = make_heartbeats(40, random_state=0)
X[:, -1] = 0  # as in most real beats, and the hardest case: it can pass for a label
ROWS = [[*map(repr, beat), str(label)] for beat, label in zip(X.tolist(), y, strict=True)]
NAMES = [*(f"x{i}" for i in range(187)), "label"]
NUMBERS = [str(i) for i in range(188)]


def format_csv(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def map_cells(function, rows=ROWS):
    return [[function(cell) for cell in row] for row in rows]


def prepend_index(rows):
    return [[str(i), *row] for i, row in enumerate(rows)]


def move_label_first(rows):
    return [[row[-1], *row[:-1]] for row in rows]


def format_with_cell(line, column, value, rows=ROWS):
    rows = [list(row) for row in rows]
    rows[line - 1][column - 1] = value
    return format_csv(rows)


@pytest.fixture
def load_content(tmp_path):
    def write_and_load(content, name="beats.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_heartbeats(tmp_path / name)

    return write_and_load


def assert_same_values(values, expected):
    assert_allclose(values, expected, rtol=0, atol=1e-15)  # pandas may round the last digit


DECIMAL_COMMAS = map_cells(lambda cell: cell.replace(".", ","))
LETTERS = [[*row[:-1], "NSVFQ"[int(row[-1])]] for row in ROWS]
ACCEPTED = {
    "plain": format_csv(ROWS),
    "header": format_csv([NAMES, *ROWS]),
    "header with another label name": format_csv([[*NAMES[:-1], "arrhythmia"], *ROWS]),
    "header from pandas": format_csv([NUMBERS, *ROWS]),
    "header from one": format_csv([[*NUMBERS[1:], "188"], *ROWS]),
    "header of milliseconds": format_csv([[str(8 * i) for i in range(188)], *ROWS]),
    "header of seconds": format_csv([[*(str(i / 125) for i in range(187)), "Class"], *ROWS]),
    "header from savetxt": "# " + format_csv([NUMBERS, *ROWS]),
    "index from pandas": format_csv([["", *NUMBERS], *prepend_index(ROWS)]),
    "named label first": format_csv(move_label_first([NAMES, *ROWS])),
    "index and label first": format_csv(
        [["id", *move_label_first([NAMES])[0]], *prepend_index(move_label_first(ROWS))]
    ),
    "BOM": "\ufeff" + format_csv(ROWS),
    "BOM, header and CRLF": "\ufeff" + format_csv([NUMBERS, *ROWS], end="\r\n"),
    "CR": format_csv(ROWS, end="\r"),
    "blank lines": "\n \n" + format_csv([NAMES, *ROWS], end="\n\n") + ",,,\n",
    "no last newline": format_csv(ROWS).strip(),
    "trailing commas": format_csv(ROWS, end=",\n"),
    "exponents": format_csv(map_cells(lambda cell: f"{float(cell):.18e}")),
    "quotes": format_csv(map_cells('"{}"'.format, [NAMES, *ROWS])),
    "comma and space": format_csv([NAMES, *ROWS], ", "),
    "semicolons": format_csv(ROWS, ";"),
    "tabs": format_csv([["", *NAMES], *prepend_index(ROWS)], "\t"),
    "spaces": format_csv(ROWS, "  "),
    "semicolons and decimal commas": format_csv([NAMES, *DECIMAL_COMMAS], ";"),
    "title": 'My "beats, 2024\n' + format_csv(ROWS),
    "comments above a header": "# ward 7; fs: 125\n# 1,2\n\n" + format_csv([NAMES, *ROWS]),
    "title as wide as the table": format_csv([["Beats", *[""] * 187], NAMES, *ROWS]),
    "letters": format_csv(LETTERS),
    "letters first": format_csv(move_label_first(LETTERS)),
    "column of text": format_csv([["patient", *NAMES], *(["A-1", *row] for row in ROWS)]),
    "column after the label": format_csv([[*NAMES, "record"], *([*row, "100"] for row in ROWS)]),
    "column after pandas' header": format_csv([[*NUMBERS, "age"], *([*row, "70"] for row in ROWS)]),
    "unnumbered column first": format_csv(move_label_first([[*NAMES[:-1], "diagnosis"], *ROWS])),
    "header in Latin-1": format_csv([[*(f"µV {i}" for i in range(187)), "é"], *ROWS]).encode(
        "latin-1"
    ),
}

COUNTS = [[*map(str, (1000 * b).astype(int)), str(label)] for b, label in zip(X, y, strict=True)]
# Some beats fill the row, so the last column has a few small integers, like a label column.
SMALL_LAST_COUNTS = [[*row[:-2], str(i % 3), row[-1]] for i, row in enumerate(COUNTS)]
SHIFTED_MESSAGE = "line 1 starts with .* labels or row numbers"
REJECTED = {
    "empty": ("", "no rows of numbers"),
    "header only": (format_csv([NAMES]), "no rows of numbers"),
    "footer": (format_csv(ROWS) + "\nEnd\n", "line 42, column 1: 'End'"),
    "truncated": (format_csv(ROWS)[:-500], "line 40, column 135 is empty.* truncated"),
    "no label": (format_csv(row[:-1] for row in ROWS), "line 1 .* 187 col.* missing label"),
    "index": (format_csv(prepend_index(ROWS)), "line 1 .* 189 col.* index"),
    "index and no label": (format_csv(prepend_index(row[:-1] for row in ROWS)), SHIFTED_MESSAGE),
    "label first": (format_csv(move_label_first(ROWS)), SHIFTED_MESSAGE),
    "label first, all 0": (format_csv(["0", *row[:-1]] for row in ROWS), SHIFTED_MESSAGE),
    "label first, all 1": (format_csv(["1", *row[:-1]] for row in ROWS), SHIFTED_MESSAGE),
    "label first, raw counts": (format_csv(move_label_first(COUNTS)), SHIFTED_MESSAGE),
    "label first, in hundreds": (
        format_csv([f"{8 + int(r[-1]) % 3}00", *r[:-1]] for r in COUNTS),
        SHIFTED_MESSAGE,
    ),
    "columns sorted as text": (
        format_csv([[*sorted(NAMES[:-1]), "label"], *ROWS]),
        "'x11' after 'x109'",
    ),
    "label first, counts that end small": (
        format_csv(move_label_first(SMALL_LAST_COUNTS)),
        SHIFTED_MESSAGE,
    ),
    "first row truncated": (format_csv([ROWS[0][:20], *ROWS]), "line 1, column 21 is empty"),
    "long row": (format_with_cell(3, 7, "0,5"), "line 3 has more than the table's 188"),
    "long row far down": (format_with_cell(900, 7, "0,5", ROWS * 30), "line 900, saw 189"),
    "both decimal marks": (
        format_csv([*DECIMAL_COMMAS, ROWS[0]], ";"),
        "line 41, column 1: .* follow a ','",
    ),
    "one sample per row": ("0.1\n0.2\n", "1 column.* --model"),
    "decimal commas and commas": (format_csv(DECIMAL_COMMAS), "line 1 .* with a point"),
    "second header": (format_csv([NUMBERS, *ROWS, NUMBERS, *ROWS]), "line 42 .* header"),
    "text in the first row": (format_with_cell(1, 5, "abc"), "line 1, column 5: 'abc'"),
    "empty cell": (format_with_cell(3, 7, ""), "line 3, column 7 is empty"),
    "NaN": (format_with_cell(3, 7, "nan"), "line 3, column 7 is empty or not finite"),
    "infinity": (format_with_cell(3, 7, "inf"), "line 3, column 7 is empty or not finite"),
    "comment": (format_with_cell(3, 1, "#0.5"), "line 3, column 1: '#0.5'"),
    "open quote": (format_with_cell(3, 188, '"1'), "row 2.* quote"),
    "letter label": (format_with_cell(1, 188, "N"), "line 1, column 188: 'N' is not a number"),
    "fractional label": (format_with_cell(9, 188, "0.5"), "line 9 has 0.5 in column 188"),
    "error in a later chunk": (format_with_cell(3100, 2, "?", ROWS * 80), "line 3100, column 2"),
    "UTF-16": (format_csv(ROWS).encode("utf-16"), "line 1 is not UTF-8"),
    "UTF-16 with no BOM": (format_csv(ROWS).encode("utf-16-le"), "line 1 is not UTF-8"),
    "gzip under a plain name": (gzip.compress(format_csv(ROWS).encode()), r"name in \.gz"),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_load_heartbeats_accepts_format(load_content, case):
    values, labels = load_content(ACCEPTED[case])
    assert_same_values(values, X)
    assert_array_equal(labels, y, strict=True)


@pytest.mark.parametrize("case", REJECTED)
def test_load_heartbeats_rejects_format_and_names_cause(load_content, case):
    content, message = REJECTED[case]
    with pytest.raises(ValueError, match=f"beats.csv: .*{message}"):
        load_content(content)


def test_load_heartbeats_gzip_over_several_chunks(load_content):
    compressed = gzip.compress(format_csv([NAMES, *ROWS * 80]).encode(), compresslevel=1)
    values, labels = load_content(compressed, "beats.csv.gz")
    assert_same_values(values, np.tile(X, (80, 1)))
    assert_array_equal(labels, np.tile(y, 80))
    for corrupt in compressed[:-100], format_csv(ROWS):
        with pytest.raises(ValueError, match="truncated or invalid gzip file"):
            load_content(corrupt, "beats.csv.gz")


def test_load_heartbeats_zip_requires_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "beats.zip", "w") as archive:
        archive.writestr("data/", "")
        archive.writestr("data/beats.csv", format_csv(ROWS))
        archive.writestr("__MACOSX/data/._beats.csv", b"\0\5")
    assert_array_equal(load_heartbeats(tmp_path / "beats.zip")[1], y)
    with zipfile.ZipFile(tmp_path / "beats.zip", "a") as archive:
        archive.writestr("more.csv", format_csv(ROWS))
    with pytest.raises(ValueError, match="holds 2 files"):
        load_heartbeats(tmp_path / "beats.zip")


def test_load_heartbeats_rejects_encrypted_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "beats.zip", "w") as archive:
        archive.writestr("beats.csv", format_csv(ROWS))
        archive.infolist()[0].flag_bits |= 1
    with pytest.raises(ValueError, match="beats.zip: unsupported.* encrypted"):
        load_heartbeats(tmp_path / "beats.zip")


def test_load_heartbeats_keeps_text_labels(load_content):
    names = np.array(["normal", "APC", "PVC", "fusion", "paced"])[y]
    rows = [[*row[:-1], name] for row, name in zip(ROWS, names, strict=True)]
    assert_array_equal(load_content(format_csv(rows))[1], names)


def test_load_heartbeats_named_label_before_adc_counts(load_content):
    values, labels = load_content(format_csv(move_label_first([NAMES, *SMALL_LAST_COUNTS])))
    assert_array_equal(np.c_[values, labels], np.array(SMALL_LAST_COUNTS, dtype=int))


def test_load_heartbeats_does_not_rescale(load_content):
    assert_array_equal(load_content(format_csv(COUNTS))[0], (1000 * X).astype(int))


def test_load_heartbeats_initial_peak_is_not_label(load_content):
    normal = np.flatnonzero((X[:, 0] == 1) & (y == 0))
    for rows in normal, normal[:1]:
        assert_same_values(load_content(format_csv(ROWS[i] for i in rows))[0], X[rows])


def test_load_heartbeats_header_resolves_ambiguous_label(load_content):
    rows = [["0", *row[1:-1], "0"] for row in ROWS]
    with pytest.raises(ValueError, match="add a header"):
        load_content(format_csv(rows))
    assert_same_values(load_content(format_csv([NAMES, *rows]))[0][:, 1:], X[:, 1:])


def test_load_heartbeats_real_sample(data_dir):
    path = data_dir / "mitbih_sample.csv"
    expected = [[float(cell) for cell in line.split(",")] for line in path.read_text().split()]
    assert_same_values(np.column_stack(load_heartbeats(path)), expected)
