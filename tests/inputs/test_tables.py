"""Each file format parses to the expected table, or raises an error that names the cause."""

import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from abcboard_core.errors import InputError
from abcboard_core.readers.options import ReadOptions
from abcboard_core.readers.table import read_data

PLAIN_CSV = "dose,size µm\n0.5,1250.75\n1.5,-3.25\n4,18000\n"
TABLE = {"dose": [0.5, 1.5, 4], "size µm": [1250.75, -3.25, 18000]}
ROWS = PLAIN_CSV.splitlines()
DECIMAL_COMMA_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")


def read_columns(content, **options):
    content = content.encode() if isinstance(content, str) else content
    dataset = read_data(content, ReadOptions(**options)).dataset
    return {name: array.tolist() for name, array in dataset.arrays.items()}


def save_to_bytes(save, *args, **options):
    file = io.BytesIO()
    save(file, *args, **options)
    return file.getvalue()


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return save_to_bytes(book.save)


FORMATS = {
    "clean": PLAIN_CSV,
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "bars": PLAIN_CSV.replace(",", " | "),
    "aligned with spaces": ' dose  "size µm"\n  0.5   1250.75\n  1.5     -3.25\n    4     18000\n',
    "decimal commas": DECIMAL_COMMA_CSV,
    "decimal commas and tabs": DECIMAL_COMMA_CSV.replace(";", "\t"),
    "quoted decimal commas": 'dose,size µm\n"0,5","1250,75"\n"1,5","-3,25"\n4,18000\n',
    "thousands commas": PLAIN_CSV.replace("1250.75", '"1,250.75"').replace("18000", '"18,000"'),
    "thousands points": DECIMAL_COMMA_CSV.replace("1250", "1.250").replace("18000", "18.000"),
    "thousands spaces": DECIMAL_COMMA_CSV.replace("18000", "18\N{NO-BREAK SPACE}000"),
    "typeset minus": PLAIN_CSV.replace("-", "\N{MINUS SIGN}"),
    "Fortran exponents": PLAIN_CSV.replace("18000", "1.8D+04"),
    "percent": PLAIN_CSV.replace("0.5,", "50%,"),
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "UTF-16": PLAIN_CSV.replace(",", "\t").encode("utf-16"),
    "Windows-1252": PLAIN_CSV.encode("cp1252"),
    "Windows line ends": PLAIN_CSV.replace("\n", "\r\n"),
    "old Mac line ends": PLAIN_CSV.replace("\n", "\r"),
    "no last line end": PLAIN_CSV.strip(),
    "blank rows": "\n" + PLAIN_CSV.replace("\n", "\n\n") + ",\n,\n",
    "title": "Growth assay, plate 7\n\n" + PLAIN_CSV,
    "padded title": "Growth assay,\n,\n" + PLAIN_CSV,
    "a year as the title": "2024\n" + PLAIN_CSV,
    "settings above": "sep=;\nPlate;7\nOperator;AB\n" + DECIMAL_COMMA_CSV,
    "comments": "# assay 7, run 2\n" + PLAIN_CSV.replace("1.5,", "# paused\n1.5,"),
    "units": PLAIN_CSV.replace("\n", "\n(mg),(-)\n", 1),
    "bare units": PLAIN_CSV.replace("\n", "\nmg/L,µm\n", 1),
    "footnote": PLAIN_CSV + "\nSource: own measurements\n",
    "stray spaces": PLAIN_CSV.replace(",", " , ").replace("\n", "  \n "),
    "trailing separators": PLAIN_CSV.replace("\n", ",\n"),
    "a margin of empty cells": "".join(f",{row}\n" for row in ROWS),
    "pandas index": pd.DataFrame(TABLE).to_csv(),
    "pandas index of a selection": pd.DataFrame(TABLE, index=[7, 2, 30]).to_csv(),
    "R row names": ROWS[0] + "\n" + "".join(f'"{n}",{row}\n' for n, row in enumerate(ROWS[1:], 1)),
    "labels": "".join(
        f"{row},{label}\n" for row, label in zip(ROWS, ["site", "a;b", "c", ""], strict=True)
    ),
    "NumPy's savetxt": save_to_bytes(
        np.savetxt, pd.DataFrame(TABLE), delimiter=",", header=ROWS[0], encoding="utf-8"
    ),
    "Excel": save_to_bytes(pd.DataFrame(TABLE).to_excel),
    "Excel with a title": make_workbook(
        Notes=[["Growth assay"]],
        Data=[
            [None, "Plate 7"],
            [],
            [None, *TABLE],
            *([None, *r] for r in zip(*TABLE.values(), strict=True)),
        ],
    ),
    "Excel with numbers as text": make_workbook(
        Data=[row.split(";") for row in DECIMAL_COMMA_CSV.splitlines()]
    ),
    "Excel with some numbers as text": make_workbook(
        Data=[[*TABLE], ["0,5", 1250.75], [1.5, "-3,25"], [4, "18.000"]]
    ),
    "Markdown": "```\n| dose | size µm |\n|---|:---:|\n"
    + "".join(f"| {row.replace(',', ' | ')} |\n" for row in ROWS[1:])
    + "```\n",
    "npz": save_to_bytes(np.savez_compressed, **TABLE),
    "structured npy": save_to_bytes(np.save, pd.DataFrame(TABLE).to_records(index=False)),
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_format_variant_parses_to_expected_table(file_format):
    assert read_columns(FORMATS[file_format]) == TABLE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,2\n3,4\n", {"data_1": [1.5, 3], "data_2": [2, 4]}),
        ("1,2\n3,-4\n", {"data_1": [1, 3], "data_2": [2, -4]}),
        ("Trial two\n1.5,2\n3,4\n", {"data_1": [1.5, 3], "data_2": [2, 4]}),
        ("1.5\n2\n", {"data": [1.5, 2]}),
        ("Na\n1.5\n2\n", {"Na": [1.5, 2]}),
        ("Trial two, again\nh,m\n1,2\n", {"h": [1], "m": [2]}),
        ('Trial two\r\n""\r\ny\r\n1.5\r\n2\r\n', {"y": [1.5, 2]}),
        ("7", {"data": [7]}),
        ("x,y\n-0.6,0.1", {"x": [-0.6], "y": [0.1]}),
        ("body length\n1,5\n2\n3,25\n", {"body length": [1.5, 2, 3.25]}),
        ("1,05\n2,5\n", {"data": [1.05, 2.5]}),
        ("x,y\n1,05\n2,5\n", {"x": [1, 2], "y": [5, 5]}),
        ("x\n1.234\n2.345\n", {"x": [1.234, 2.345]}),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", {"0": [1.5, 3.5], "1": [2.5, 4.5]}),
        ("time,10,20\n0,1.5,2\n1,3,4\n", {"time": [0, 1], "10": [1.5, 3], "20": [2, 4]}),
        ("day,ill\n1,TRUE\n2,false\n", {"day": [1, 2], "ill": [1, 0]}),
        (save_to_bytes(np.save, np.arange(4).reshape(2, 2)), {"data_1": [0, 2], "data_2": [1, 3]}),
        (save_to_bytes(np.savez, a=np.eye(2), b=3), {"a": [[1, 0], [0, 1]], "b": [3]}),
    ],
)
def test_small_or_headerless_file_parses_to_expected_columns(content, expected):
    assert read_columns(content) == expected


@pytest.mark.parametrize("empty", ["", "NA", "n/a", "NaN", "#N/A", " ", "null", "?"])
@pytest.mark.parametrize("row", [0, 1, 2])
def test_missing_value_parses_to_nan_in_its_row(empty, row):
    expected = [0.5, 1.5, 4]
    cells = [empty if index == row else value for index, value in enumerate(expected)]
    expected[row] = np.nan
    table = read_columns("x,y\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells)))
    np.testing.assert_equal(table, {"x": expected, "y": [0, 1, 2]})


@pytest.mark.parametrize(
    "columns",
    [
        {"y": [np.nan, 1.5, np.nan, 2]},
        {"x": [1, 2, 3], "y": [np.nan, 1.5, 2]},
        {"x": [1, 2, 3, 4], "y": [1.5, np.nan, np.nan, np.nan]},
    ],
)
def test_trailing_missing_values_are_retained(columns):
    frame = pd.DataFrame(columns)
    np.testing.assert_equal(read_columns(frame.to_csv(index=False)), columns)
    if len(columns) > 1:
        rows = ([cell for cell in row if not np.isnan(cell)] for row in frame.to_numpy().tolist())
        np.testing.assert_equal(read_columns(make_workbook(Data=[[*columns], *rows])), columns)


@pytest.mark.parametrize(
    ("dates", "options"),
    [
        (["2024-02-01", "2024-02-08", "2024-03-02"], {}),
        (["2024-02-01T06:00Z", "2024-02-08T07:00+01:00", "2024-03-02T06:00Z"], {}),
        (["01.02.2024", "08.02.2024", "02.03.2024"], {}),
        (["2/1/24", "2/8/24", "3/2/24"], {"dates": "month_first"}),
        (["01/02/2024", "08/02/2024", "02/03/2024"], {"dates": "day_first"}),
        (["06/02/2024", "13/02/2024", "07/03/2024"], {}),
        (["1 Feb 2024", "8 Feb 2024", "2 Mar 2024"], {}),
    ],
)
def test_dates_parse_to_design_column_of_days(dates, options):
    content = "date,y\n" + "".join(f"{date},1.5\n" for date in dates)
    dataset = read_data(content.encode(), ReadOptions(**options)).dataset
    assert dataset.arrays["date"].tolist() == [0, 7, 30]
    assert dataset.design == ("date",)


def test_sheet_option_selects_sheet_with_excel_dates():
    days = [[datetime.date(2024, 2, day), day / 2] for day in (1, 8)]
    content = make_workbook(First=[["x"], [1]], Second=[["when", "y"], *days])
    assert "'First'" in read_data(content).notes[0]
    assert read_columns(content, sheet="Second") == {"when": [0, 7], "y": [0.5, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n3,abc\n5,6\n", "Row 3, column 'y': 'abc' is not a number"),
        ("x,y\n1,abc\n3,4\n5,6\n", "Row 2, column 'y': 'abc' is not a number"),
        ("x,y\nabc,2\n3,4\n5,6\n", "Row 2, column 'x': 'abc' is not a number"),
        ("x,y\n1,2\n3,abc\n", "Row 3, column 'y': 'abc' is not a number"),
        ("1.5,abc\n3,4\n5,6\n", "Row 1: 'abc' is not a number"),
        ("x\n<0.5\n1.2\n", "Row 2, column 'x': '<0.5' is not a number"),
        ("x\n#DIV/0!\n1.2\n", "Row 2, column 'x': '#DIV/0!' is not a number"),
        ("x,y\n1,12 kg\n2,13 kg\n", "Row 2, column 'y': '12 kg' is not a number"),
        ("x,y\n\uff0d\uff11\uff0e\uff15,2\n", "Row 2, column 'x': .* is not a number"),
        ("x,y\n1,2\n1_000,3\n", "Row 3, column 'x': '1_000' is not a number"),
        ("x,y\n1,2\n3,inf\n", "Row 3, column 'y': 'inf' is not a finite number"),
        ("x,y\n1,2\n3,1e999\n", "Row 3, column 'y': 'inf' is not a finite number"),
        ("x,y\n1,2\n3\n5,6\n", r"Row 3 has 1 cell\(s\) where the others have 2"),
        ("x,y\n1,2\n3,4,5\n5,6\n", r"Row 3 has 3 cell\(s\) where the others have 2"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "Row 1 has 2 names, and row 2 has 4 cells"),
        ("x,y\n1,2\n3,4\nx,y\n5,6\n", "Row 4, column 'x': 'x' is not a number"),
        ("x;y\n1,5;2\n2.5;3\n", "Row 3, column 'x': '2.5' is not a number with a decimal comma"),
        ("x;y\n1.500;2\n", "Row 2, column 'x': '1.500' could be a decimal or thousands"),
        ("x\ty\n1,500\t2\n", "Row 2, column 'x': '1,500' could be a decimal or thousands"),
        (
            make_workbook(A=[["x"], [0.5], ["1,500"]]),
            "Row 3, column 'A': '1,500' could be a decimal",
        ),
        ("d,y\n01/02/2024,1\n", "Row 2, column 'd': '01/02/2024' could have the day or the month"),
        ("d,y\n2024-02-01,1\n2024-02-31,2\n", "Row 3, column 'd': '2024-02-31' is not a date"),
        ("0,1\n0.5,1.5\n", "could be data or the columns' names"),
        ("x,y\n-,-\n1,2\n", "Row 2 holds only dashes"),
        ("site,y\na,1\nb,2\nTotal,3\n", "Row 4 is a 'Total' row"),
        ('x,note\n1,"open\n2,b\n', "Row 2: a quote"),
        ("x,x\n1,2\n", "Two columns are named 'x'"),
        ("x,y\n", "no numbers"),
        ("", "no numbers"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        (b"\xd0\xcf\x11\xe0", "Save it as .xlsx"),
        (save_to_bytes(np.save, np.array([{}])), "holds object values"),
        (save_to_bytes(np.save, np.array([1j])), "holds complex128 values"),
        (save_to_bytes(np.savez, y=[1, np.inf]), "Row 2, column 'y': 'inf' is not a finite number"),
    ],
)
def test_error_names_location_and_cause(content, message):
    with pytest.raises(InputError, match=message):
        read_columns(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1.500;2\n", {"decimal": "comma"}, {"x": [1500], "y": [2]}),
        ("x;y\n1.500;2\n", {"decimal": "point"}, {"x": [1.5], "y": [2]}),
        (make_workbook(A=[["x"], [1.234], ["1.234"]]), {"decimal": "comma"}, {"x": [1.234, 1234]}),
        ("1,5\n2,25\n", {"decimal": "comma"}, {"data": [1.5, 2.25]}),
        ("Title\n1,5\n", {"separator": "comma"}, {"data_1": [1], "data_2": [5]}),
        ("0,1\n0.5,1.5\n", {"header": "yes"}, {"0": [0.5], "1": [1.5]}),
        ("0\n0.5\n", {"header": "no"}, {"data": [0, 0.5]}),
        ("well,y\n1A,3\n2B,4\n", {"skip": ["well"]}, {"y": [3, 4]}),
    ],
)
def test_option_resolves_ambiguous_file(content, options, expected):
    assert read_columns(content, **options) == expected


def test_notes_list_excluded_rows_and_columns():
    content = b"Assay\n,site,y,spare\n0,a,1.5,\n\n1,b,2.5,\n"
    notes = " ".join(read_data(content).notes)
    for part in ("above the table", "blank", "numbers the rows", "'site'", "'spare'"):
        assert part in notes


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    arrays(
        float,
        st.tuples(st.integers(1, 6), st.integers(1, 4)),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("\t", ","), (" ", "."), (";", ".")]),
    st.booleans(),
)
def test_pandas_csv_round_trips_exactly(values, marks, index):
    # Between spaces the index has no name, and a single row cannot show that it counts up.
    assume(not (index and marks[0] == " " and len(values) == 1))
    frame = pd.DataFrame(values).add_prefix("c")
    content = frame.to_csv(sep=marks[0], decimal=marks[1], index=index)
    assert read_columns(content, decimal={".": "point", ",": "comma"}[marks[1]]) == frame.to_dict(
        "list"
    )


def write_r_table(frame, separator):
    """Format `frame` as R's write.table does: the header has no name for the row names."""
    quoting = csv.QUOTE_NONNUMERIC
    return frame.rename(index=str).to_csv(sep=separator, index_label=False, quoting=quoting)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("row_names", [[3, 4, 8], [9, 1, 4], ["ant", "bee", "fly"], [1, 1.1, 2]])
@pytest.mark.parametrize("names", [["x"], ["x", "y"], ["x", "y", "arm"], ["arm", "x"]])
def test_r_row_names_are_not_fitted_and_do_not_shift_names(separator, row_names, names):
    columns = {"x": [0.25, 3, 7], "y": [12.5, 9.5, 4.5], "arm": ["a", "a", "b"]}
    frame = pd.DataFrame(columns, index=row_names)[names]
    expected = {name: columns[name] for name in names if name != "arm"}
    assert read_columns(write_r_table(frame, separator)) == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x y\n3 0.25 12.5\n8 3 9.5\n", {}, {"x": [0.25, 3], "y": [12.5, 9.5]}),
        ("x y\nant 0.25 12\nbee 3 9\n", {}, {"x": [0.25, 3], "y": [12, 9]}),
        ("x arm\n3 0.25 a\n8 3 b\n", {"header": "yes"}, {"x": [0.25, 3]}),
        ('"","x"\n"3",0.25\n"8",3\n', {}, {"x": [0.25, 3]}),
        ("day,y\n1,0.25,\n2,3,\n", {}, {"day": [1, 2], "y": [0.25, 3]}),
        ("length\n1,234.5\n2,000.5\n", {}, {"length": [1234.5, 2000.5]}),
        ('"Length, cm"\n4,2\n6,9\n', {}, {"Length, cm": [4.2, 6.9]}),
        ("Assay\nweight\n1.5\n", {"header_row": 2}, {"weight": [1.5]}),
        ("Assay\nt,y\nh,mM\n1,1.5\n", {"header_row": 2}, {"t": [1], "y": [1.5]}),
        ("well,0:00,0:30\nA1,0.5,1.5\n", {"header": "yes"}, {"0:00": [0.5], "0:30": [1.5]}),
        ("site,x,y\na,1,2.5\nb,,\n", {}, {"x": [1, np.nan], "y": [2.5, np.nan]}),
    ],
)
def test_header_is_aligned_with_its_columns(content, options, expected):
    np.testing.assert_equal(read_columns(content, **options), expected)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("# x,y\n4,2\n6,9\n", {}, {"x": [4, 6], "y": [2, 9]}),
        ("4,2\n6,9\n", {"separator": "comma"}, {"data_1": [4, 6], "data_2": [2, 9]}),
        ("4,2\n6,9\n", {"decimal": "comma"}, {"data": [4.2, 6.9]}),
        ("well,0:00,0:30\nA1,0.5,1.5\n", {}, {"0:00": [0.5], "0:30": [1.5]}),
        ("dilution,y\n1:10,1\n1:20,2\n1:100,3\n", {}, {"y": [1, 2, 3]}),
    ],
)
def test_commas_and_colons_are_not_misread(content, options, expected):
    assert read_columns(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("4,2\n6,9\n", "Row 1: '4,2' could be one number or two. Set separator .* decimal"),
        ("4\nNA\n-6,9\n", "Row 3: '-6,9' could be one number or two"),
        ("1.204,5\n2.310,7\n", "Row 1: '1.204,5' could be one number or two"),
        ("Length, cm\n4,2\n6,9\n", "Row 2: '4,2' could be one number or two"),
        ("x\n3 0.25\n8 3\n", "Set header to yes if the first column holds row names"),
        ("x arm\n3 0.25 a\n8 3 b\n", "Set header to yes if the first column holds row names"),
        ("weight\nND\n1.5\n4\n", "Row 2: 'ND' is not a number"),
        ("weight\nlost\n1.5\n4\n", "Row 2: 'lost' is not a number"),
        ("body weight\nBLQ\n1.5\n4\n", "Row 2: 'BLQ' is not a number"),
        ("site,y\na,lost\nb,1.5\nc,4\n", "Row 2: 'lost' is not a number"),
        ("x,y\nND,BLQ\n1,1.5\n2,4\n", "Row 2: 'ND' is not a number"),
        (make_workbook(A=[["weight"], ["ND"], [1.5], [4]]), "Row 2: 'ND' is not a number"),
        ("t,y\n0:10:00,1\nlate,2\n0:30:00,3\n", "Row 3, column 't': 'late' is not a time"),
    ],
)
def test_ambiguous_cell_raises_error_with_its_row(content, message):
    with pytest.raises(InputError, match=message):
        read_columns(content)


@pytest.mark.parametrize("is_excel", [False, True])
@pytest.mark.parametrize(
    "units", ["min,OD595", "days,CFU/mL", "h,individuals", "s,1/s", ",RFU", "(wk),[beetles]"]
)
def test_units_row_does_not_replace_header(units, is_excel):
    rows = [["age", "signal"], units.split(","), [0, 0.25], [3, 0.5]]
    text = "".join(f"{first},{second}\n" for first, second in rows)
    content = make_workbook(Data=rows) if is_excel else text
    assert read_columns(content) == {"age": [0, 3], "signal": [0.25, 0.5]}


@pytest.mark.parametrize("writer", ["to_csv", "to_excel"])
@pytest.mark.parametrize("times", [[0, 4, 12], [0.5, 1, 1.5], [2, 2, 6]])
def test_unnamed_sorted_index_becomes_design_column(times, writer):
    frame = pd.DataFrame({"y": [7.5, 4.5, 2.5]}, index=times)
    dataset = read_data(save_to_bytes(getattr(frame, writer))).dataset
    np.testing.assert_equal(dataset.arrays, {"data_1": times, "y": [7.5, 4.5, 2.5]})
    assert dataset.design == ("data_1",)


def test_unnamed_unsorted_index_can_be_selected_as_design_column():
    content = ",y\n40,7.5\n10,4.5\n"
    assert read_columns(content, design=["data_1"]) == {"data_1": [40, 10], "y": [7.5, 4.5]}


def make_time_workbook(values, number_format=None, epoch=WINDOWS_EPOCH):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.append(["t", "y"])
    for row, value in enumerate(values, start=2):
        book.active.append([value, 1.5])
        if number_format:
            book.active.cell(row, 1).number_format = number_format
    return save_to_bytes(book.save)


HOURS = [0, 0.25, 13.5, 49]
DURATIONS = [datetime.timedelta(hours=hours) for hours in HOURS]
SERIAL_DAYS = [hours / 24 for hours in HOURS]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("t,y\n0:00:00,1\n0:15:00,1\n13:30:00,1\n49:00:00,1\n", HOURS),
        ("t,y\n00:00,1\n00:15,1\n13:30,1\n49:00,1\n", HOURS),
        ("t;y\n-0:30:00;1\n0:00:04,5;1\n", [-0.5, 4.5 / 3600]),
        ("t,y\n12:15 AM,1\n12:15 PM,1\n1:30:00 pm,1\n", [0.25, 12.25, 13.5]),
        (pd.DataFrame({"t": DURATIONS, "y": 1.5}).to_csv(), HOURS),
        (pd.DataFrame({"t": pd.to_timedelta([0, 2], unit="D"), "y": 1.5}).to_csv(), [0, 48]),
        (make_time_workbook(DURATIONS), HOURS),
        (make_time_workbook([datetime.time(0, 15), datetime.time(13, 30)]), [0.25, 13.5]),
        (make_time_workbook(SERIAL_DAYS, "h:mm:ss"), HOURS),
        (make_time_workbook(SERIAL_DAYS, "h:mm:ss", MAC_EPOCH), HOURS),
        (make_time_workbook([0.5, 400], "h:mm"), [12, 9600]),
    ],
)
def test_times_and_durations_parse_to_design_column_of_hours(content, expected):
    dataset = read_data(content.encode() if isinstance(content, str) else content).dataset
    assert (dataset.arrays["t"].tolist(), dataset.design) == (expected, ("t",))


@pytest.mark.parametrize(
    "labels", [["wild type", "Δmutant"], ["none", "high"], ["+", "-"], ["1A", "10 mM"]]
)
def test_text_design_column_parses_to_unicode_array(labels):
    frame = pd.DataFrame({"arm": labels, "y": [1.5, 2]})
    for content in (
        save_to_bytes(frame.to_csv),
        save_to_bytes(frame.to_excel),
        save_to_bytes(np.savez, arm=labels, y=[1.5, 2]),
    ):
        dataset = read_data(content, ReadOptions(design=["arm"])).dataset
        assert (dataset.arrays["arm"].dtype.kind, dataset.arrays["arm"].tolist()) == ("U", labels)
        assert dataset.table.tolist() == [[1.5], [2]]


@pytest.mark.parametrize(
    "content",
    [
        "t,y\n-Inf,1\n0,2\ninf,3\n",
        save_to_bytes(np.savez, t=[-np.inf, 0, np.inf], y=[1, 2, 3]),
        make_workbook(A=[["t", "y"], ["-inf", 1], [0, 2], ["Infinity", 3]]),
    ],
)
def test_infinity_is_valid_unless_column_is_fitted(content):
    assert read_columns(content, design=["t"]) == {"t": [-np.inf, 0, np.inf], "y": [1, 2, 3]}
    assert read_columns(content, ignored=["t"]) == {"y": [1, 2, 3]}
    with pytest.raises(InputError, match="column 't': '-inf' is not a finite number"):
        read_columns(content)


@pytest.mark.parametrize("missing", ["", "NA"])
@pytest.mark.parametrize("cell", ["0.5", "control", "2024-02-01", "0:30:00"])
def test_missing_design_value_raises_error_with_file_row(cell, missing):
    content = f"Growth assay\n\nx,y\n{cell},1\n{missing},2\n{cell},3\n"
    with pytest.raises(InputError, match="Row 5, column 'x': a design column cannot have an empty"):
        read_columns(content, design=["x"])
    assert read_columns(content, ignored=["x"]) == {"y": [1, 2, 3]}
