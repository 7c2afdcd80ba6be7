"""Corrupt and oversized files are parsed or rejected within memory and time limits."""

import io
import resource
import struct
import tempfile
import time
import zipfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abcboard_core import limits
from abcboard_core.errors import InputError
from abcboard_core.readers.archive import extract_archive
from abcboard_core.readers.options import ReadOptions
from abcboard_core.readers.table import read_data
from tests.inputs.zips import zipped

MAX_EXTRA_BYTES = 600 * limits.MEGABYTE
MAX_CPU_SECONDS = 5
FRAME = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=4), "y": [1.5, None, -3, 4e5]})
EXPECTED_TABLE = {"day": [0, 1, 2, 3], "y": [1.5, np.nan, -3, 4e5]}
EXPECTED_ARRAYS = dict.fromkeys(["csv", "utf-16", "xlsx"], EXPECTED_TABLE) | {
    "npy": {"data_1": [1, 0, 0], "data_2": [0, 1, 0], "data_3": [0, 0, 1]},
    "npz": {"a": np.eye(3), "b": [1, 2]},
}
TOKENS = [*',;\t |"\n\r.-#%e0', "\0", "1", "2.5", "1,5", "x", "NA", "2024-01-02", "1/2/24", "inf"]
TOKENS += ["0:30", "25:00:00", " PM", "1 day"]

deterministic = settings(derandomize=True, max_examples=50, deadline=None)
compression_methods = st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=8)), min_size=1, max_size=4
)


@contextmanager
def limit_resources():
    original_limits = resource.getrlimit(resource.RLIMIT_AS)
    max_bytes = psutil.Process().memory_info().vms + MAX_EXTRA_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (max_bytes, original_limits[1]))
    start_time = time.thread_time()
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, original_limits)
    assert time.thread_time() - start_time < MAX_CPU_SECONDS


def parse_arrays(content):
    with limit_resources():
        return read_data(content).dataset.arrays


def assert_parsed_or_rejected(content):
    with limit_resources():
        try:
            dataset = read_data(content).dataset
        except InputError as error:
            message = str(error)
        else:
            assert dataset.fitted
            assert not any(np.isinf(array).any() for array in dataset.fitted.values())
            return
    assert "MemoryError" not in message
    assert "allocate" not in message


def corrupt(content, changes):
    for fraction, delete_count, insert in changes:
        offset = int(fraction * len(content))
        content = content[:offset] + insert + content[offset + (delete_count or len(insert)) :]
    return content


@cache
def make_sample(file_format):
    file = io.BytesIO()
    {
        "csv": lambda: FRAME.to_csv(file),
        "utf-16": lambda: FRAME.to_csv(file, sep="\t", decimal=",", encoding="utf-16"),
        "xlsx": lambda: FRAME.to_excel(file),
        "npy": lambda: np.save(file, np.eye(3)),
        "npz": lambda: np.savez_compressed(file, a=np.eye(3), b=[1, 2]),
    }[file_format]()
    return file.getvalue()


def read_members(file_format):
    with zipfile.ZipFile(io.BytesIO(make_sample(file_format))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("file_format", EXPECTED_ARRAYS)
def test_uncorrupted_file_parses_to_expected_arrays(file_format):
    np.testing.assert_equal(parse_arrays(make_sample(file_format)), EXPECTED_ARRAYS[file_format])


@pytest.mark.parametrize("file_format", ["xlsx", "npz"])
@settings(deterministic, max_examples=10)
@given(st.randoms(use_true_random=False), compression_methods)
def test_repacked_archive_parses_to_expected_arrays(file_format, random, method):
    members = list(read_members(file_format).items())
    random.shuffle(members)
    content = zipped(dict(members), method)
    np.testing.assert_equal(parse_arrays(content), EXPECTED_ARRAYS[file_format])


@deterministic
@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n", "\n# comment\n"]),
    st.sampled_from([",", " , ", "\t", "|"]),
)
def test_csv_with_edited_value_and_delimiters_parses_exactly(value, line_end, separator):
    text = make_sample("csv").decode().replace("-3.0", repr(value))
    content = text.replace(",", separator).replace("\n", line_end).encode()
    expected = EXPECTED_TABLE | {"y": [1.5, np.nan, value, 4e5]}
    np.testing.assert_equal(parse_arrays(content), expected)


@settings(deterministic, max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=3, max_size=4), st.booleans())
def test_array_with_correct_declared_shape_parses_exactly(shape, in_archive):
    expected = np.arange(np.prod(shape), dtype="<f8").reshape(shape)
    content = make_npy_header(tuple(shape)) + expected.tobytes()
    (actual,) = parse_arrays(zipped({"a.npy": content}) if in_archive else content).values()
    np.testing.assert_array_equal(actual, expected, strict=True)


@settings(deterministic, max_examples=25)
@given(st.binary(max_size=200), st.integers(0, 5000), compression_methods)
def test_valid_archive_within_limit_extracts_exactly(chunk, repeat_count, method):
    files = {"a/main.py": b"x = 1\n", "a/b/c.bin": chunk * repeat_count}
    with tempfile.TemporaryDirectory() as directory:
        with limit_resources():
            extract_archive(io.BytesIO(zipped(files, method)), Path(directory), limits.MEGABYTE)
        assert {name: Path(directory, name).read_bytes() for name in files} == files


@pytest.mark.parametrize("file_format", ["csv", "utf-16", "xlsx", "npy", "npz"])
@deterministic
@given(edits, st.just(1) | st.floats(0, 1))
def test_corrupt_file_is_parsed_or_rejected(file_format, changes, retained_fraction):
    content = corrupt(make_sample(file_format), changes)
    assert_parsed_or_rejected(content[: int(retained_fraction * len(content))])


@pytest.mark.parametrize(
    ("file_format", "part"), [("xlsx", "xl/worksheets/sheet1.xml"), ("npz", "a.npy")]
)
@deterministic
@given(edits)
def test_corrupt_archive_member_is_parsed_or_rejected(file_format, part, changes):
    files = read_members(file_format)
    assert_parsed_or_rejected(zipped(files | {part: corrupt(files[part], changes)}))


@settings(deterministic, max_examples=300)
@given(st.lists(st.sampled_from(TOKENS), max_size=30))
def test_arbitrary_text_is_parsed_or_rejected(tokens):
    assert_parsed_or_rejected("".join(tokens).encode())


@settings(deterministic, max_examples=100)
@given(edits)
def test_corrupt_archive_writes_only_to_output_directory(changes):
    content = corrupt(zipped({"a/main.py": "x = 1\n" * 20, "a/b/c.txt": "text"}), changes)
    with tempfile.TemporaryDirectory() as parent_directory:
        (output_directory := Path(parent_directory, "inside")).mkdir()
        with limit_resources(), suppress(InputError):
            extract_archive(io.BytesIO(content), output_directory)
        assert list(Path(parent_directory).iterdir()) == [output_directory]


def make_npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def set_declared_size(content, size):
    """Overwrite the uncompressed size in the central directory of a one-file archive."""
    offset = content.rindex(b"PK\1\2") + 24
    return content[:offset] + struct.pack("<I", size) + content[offset + 4 :]


def make_repeated_listing(count):
    """Return an archive whose directory lists its one file `count` times."""
    content = zipped({"a.npy": ""})
    start, end = content.index(b"PK\1\2"), content.index(b"PK\5\6")
    directory, tail = content[start:end] * count, content[end:]
    return content[:start] + directory + tail[:12] + struct.pack("<I", len(directory)) + tail[16:]


def replace_in_sheet(old, new):
    files, sheet = read_members("xlsx"), "xl/worksheets/sheet1.xml"
    return zipped(files | {sheet: files[sheet].replace(old, new)})


OVERSIZED = {
    "bytes": (lambda: bytes(limits.MAX_UPLOAD_BYTES + 1), "100 MB"),
    "rows": (lambda: b"1\n" * 20 * limits.MAX_ROWS, "1,000,000 rows"),
    "rows with old Mac line ends": (lambda: b"1\r" * 50 * limits.MAX_ROWS, "1,000,000 rows"),
    "columns": (lambda: b"1," * 3 * limits.MAX_COLUMNS, "2,000 columns"),
    "cells": (lambda: (b"1," * 99 + b"1\n") * 100_000, "5,000,000 cells"),
    "cells between spaces": (lambda: (b"1 " * 99 + b"1\n") * 100_000, "5,000,000 cells"),
    "one line": (lambda: b"1 " * 10_000_000, "limit"),
    "one cell": (lambda: b"x\n" + b"1" * 500_000, "not a table"),
    "npy rows": (lambda: make_npy_header((10**12,)), "1,000,000 rows"),
    "npy cells": (lambda: make_npy_header((1000, 1000, 1000)), "5,000,000 cells"),
    "npz cells": (lambda: zipped({"a.npy": make_npy_header((10, 10, 10**9))}), "5,000,000 cells"),
    "npz unpacked": (lambda: set_declared_size(zipped({"a.npy": ""}), 2**31), "100 MB"),
    "npz arrays": (lambda: make_repeated_listing(1_900_000), "10,000 files"),
    "a far row in Excel": (lambda: replace_in_sheet(b'<row r="5"', b'<row r="999999999"'), "rows"),
}


@pytest.mark.extended
@pytest.mark.parametrize("case", OVERSIZED)
def test_oversized_data_is_rejected(case):
    make_content, limit = OVERSIZED[case]
    content = make_content()
    with limit_resources(), pytest.raises(InputError, match=limit):
        read_data(content)


@settings(deterministic, max_examples=25)
@given(st.lists(st.integers(1, 10**12), min_size=1, max_size=4), st.booleans())
def test_array_with_arbitrary_declared_shape_is_parsed_or_rejected(shape, in_archive):
    content = make_npy_header(tuple(shape)) + bytes(64)
    assert_parsed_or_rejected(zipped({"a.npy": content}) if in_archive else content)


@settings(deterministic, max_examples=25)
@given(st.integers(1, 2**32 - 1), st.integers(0, 7).map(lambda power: 10**power))
def test_unpacked_size_never_exceeds_declared_size(declared_size, size):
    content = set_declared_size(zipped({"a": bytes(size)}), declared_size)
    with tempfile.TemporaryDirectory() as output_directory:
        with limit_resources(), suppress(InputError):
            extract_archive(io.BytesIO(content), Path(output_directory), limit=limits.MEGABYTE)
        written = sum(path.stat().st_size for path in Path(output_directory).iterdir())
    assert written <= min(declared_size, limits.MEGABYTE)


@pytest.mark.parametrize(
    ("make_content", "message"),
    [
        (lambda: set_declared_size(zipped({"a": ""}), 2**31), "500 MB"),
        (lambda: set_declared_size(zipped({"a": bytes(20_000_000)}), 10), "CRC"),
        (lambda: zipped(dict.fromkeys(map(str, range(10_001)), ""), zipfile.ZIP_STORED), "10,000"),
        (lambda: make_repeated_listing(1_900_000), "10,000"),
        (lambda: zipped({"a": "text"}, zipfile.ZIP_BZIP2), "compression"),
        (lambda: zipped({"a/" * 2000 + "b": ""}), "nested"),
    ],
)
def test_oversized_archive_is_rejected_before_extraction(make_content, message, tmp_path):
    content = make_content()
    with limit_resources(), pytest.raises(InputError, match=message):
        extract_archive(io.BytesIO(content), tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10


def test_oversized_text_column_is_excluded_or_rejected_as_design():
    content = b"remark,y\n" + b"a" * 100_000 + b",1.5\n" + b"b,2.5\n" * 10_000
    with limit_resources():
        result = read_data(content)
        with pytest.raises(InputError, match=r"'remark'.*100 MB"):
            read_data(content, ReadOptions(design=["remark"]))
    assert list(result.arrays) == ["y"]
    assert "size limit" in result.notes[0]
