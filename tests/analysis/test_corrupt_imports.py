"""A corrupt upload is rejected atomically or has valid views; a valid one keeps its values."""

import io
import json
import re
import sqlite3
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abcboard_core.analysis.checks import run_checks
from abcboard_core.analysis.density import estimate_marginals
from abcboard_core.analysis.population import list_stored_generations, load_population
from abcboard_core.analysis.predictive import compute_accepted_predictive
from abcboard_core.analysis.scoreboard import compute_comparison_metrics
from abcboard_core.analysis.summary import build_posterior_response, compute_stored_intervals
from abcboard_core.errors import ConflictError, InputError
from abcboard_core.history_schema import TABLES
from abcboard_core.store.data_directory import DataDirectory
from abcboard_core.transfer.imports import import_file
from abcboard_core.transfer.untrusted import connect_with_limits, make_read_only_uri
from tests.analysis.samples import edit_database
from tests.inputs.test_corrupt_files import (
    corrupt,
    edits,
    limit_resources,
    make_npy_header,
    set_declared_size,
)
from tests.inputs.zips import zipped

deterministic = settings(derandomize=True, max_examples=40, deadline=None)
COLUMNS = [(table, c.split()[0]) for table, columns in TABLES.items() for c in columns.split(", ")]
OPTIONAL_COLUMNS = [
    ("abc_smc", "start_time"),
    ("abc_smc", "git_hash"),
    ("populations", "wall_time"),
    ("populations", "nr_samples"),
    ("particles", "proposal_id"),
]
INVALID_SQL_VALUES = [
    "NULL",
    "0",
    "-1",
    "1",
    "0.5",
    "1e999",
    "-1e999",
    "1e299",
    "'text'",
    "x'934e'",
]
INVALID_JSON_VALUES = ["null", "0", "-1", "1e308", "9" * 400, "NaN", "[0.5]", '""']
COUNTER_SQL = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {}) "


@pytest.fixture(scope="module")
def export_members(server):
    run = server.run_to_completion(population_size=8, stop={"max_generations": 2})
    with zipfile.ZipFile(io.BytesIO(server.api.get(f"/runs/{run['id']}/export").content)) as file:
        return {name: file.read(name) for name in file.namelist()}


def try_import(content):
    """Return the error message, or None if every view of the imported runs is strict JSON."""
    with tempfile.TemporaryDirectory() as root, limit_resources():
        data_directory = DataDirectory.open(Path(root))
        try:
            runs = import_file(data_directory, io.BytesIO(content), "upload")
        except InputError as error:
            message = str(error)
        else:
            for run in runs:
                assert_views_serialize(data_directory.get_run_directory(run))
            return None
        assert not list(data_directory.runs.iterdir())
    assert "MemoryError" not in message
    return message


def assert_views_serialize(run_directory):
    run = run_directory.read_run()
    reports = [run, compute_comparison_metrics([run_directory])]
    for model in range(len(run.model_names)):
        generations = list_stored_generations(run_directory, run, model)
        reports += [
            compute_stored_intervals(generations),
            run_checks(run_directory, run, model, "No worker."),
        ]
        for generation in generations:
            reports.append(build_posterior_response(population := generation.load_population()))
            assert all(
                np.isfinite(m.compute_curve().y).all()
                for m in estimate_marginals(population).values()
            )
            with suppress(ConflictError):
                reports.append(compute_accepted_predictive(generation))
    json.dumps([report.model_dump() for report in reports], allow_nan=False, default=str)


def read_imported_parameters(content):
    """Import `content`, and return each parameter's values by (run index, t, model, name)."""
    with tempfile.TemporaryDirectory() as root:
        data_directory, parameters = DataDirectory.open(Path(root)), {}
        for index, run_id in enumerate(import_file(data_directory, io.BytesIO(content), "upload")):
            run_directory = data_directory.get_run_directory(run_id)
            assert_views_serialize(run_directory)
            run = run_directory.read_run()
            for model in range(len(run.model_names)):
                for generation in list_stored_generations(run_directory, run, model):
                    population = load_population(run_directory, generation.t, model)
                    for name in population.names:
                        key = index, generation.t, model, name
                        parameters[key] = population.get_column(name).tolist()
        return parameters


def query_parameters(database):
    """Return what `read_imported_parameters` should, from pyABC's tables by SQL alone."""
    parameters = {}
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(database)
        for *key, value in connection.execute(
            "SELECT abc_smc_id - 1, t, m, parameters.name, value FROM populations "
            "JOIN models ON population_id = populations.id JOIN particles ON model_id = models.id "
            "JOIN parameters ON particle_id = particles.id WHERE t >= 0 ORDER BY particles.id"
        ):
            parameters.setdefault(tuple(key), []).append(value)
    assert parameters
    return parameters


def test_unmodified_history_imports_with_its_values(stock_history):
    content = stock_history.read_bytes()
    assert try_import(content) is None
    assert read_imported_parameters(content) == query_parameters(content)


@pytest.mark.extended
@settings(deterministic, max_examples=15)
@given(st.floats(-1e6, 1e6), st.integers(1, 7))
def test_history_with_finite_edited_parameters_imports_with_its_values(
    stock_history, offset, stride
):
    script = f"UPDATE parameters SET value = value + {offset} WHERE id % {stride} = 0"
    content = edit_database(stock_history.read_bytes(), script)
    assert read_imported_parameters(content) == query_parameters(content)


@pytest.mark.extended
@settings(deterministic, max_examples=25)
@given(st.sampled_from(OPTIONAL_COLUMNS), st.sampled_from(INVALID_SQL_VALUES))
def test_history_with_invalid_optional_column_imports_with_its_values(stock_history, column, value):
    original = stock_history.read_bytes()
    content = edit_database(original, f"UPDATE {column[0]} SET {column[1]} = {value}")
    assert read_imported_parameters(content) == query_parameters(original)


@settings(deterministic, max_examples=15)
@given(
    st.randoms(use_true_random=False),
    st.sampled_from(["", "my run/"]),
    st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
    st.binary(max_size=50),
)
def test_repacked_export_imports_with_its_values(export_members, random, prefix, method, extra):
    members = list((export_members | {"log.txt": extra, "unrelated.bin": extra}).items())
    random.shuffle(members)
    content = zipped({prefix + name: member for name, member in members}, method)
    assert read_imported_parameters(content) == query_parameters(export_members["history.db"])


@deterministic
@given(edits, st.just(1) | st.floats(0, 1))
def test_history_with_corrupt_bytes_is_imported_or_rejected(
    stock_history, changes, retained_fraction
):
    content = corrupt(stock_history.read_bytes(), changes)
    try_import(content[: int(retained_fraction * len(content))])


@pytest.mark.extended
@settings(deterministic, max_examples=80)
@given(st.sampled_from(COLUMNS), st.sampled_from(INVALID_SQL_VALUES), st.integers(1, 7))
def test_history_with_invalid_values_is_imported_or_rejected(stock_history, column, value, stride):
    script = f"UPDATE {column[0]} SET {column[1]} = {value} WHERE id % {stride} = 0"
    try_import(edit_database(stock_history.read_bytes(), script))


@deterministic
@given(edits)
def test_corrupt_zip_is_imported_or_rejected(export_members, changes):
    try_import(corrupt(zipped(export_members), changes))


@pytest.mark.extended
@settings(deterministic, max_examples=80)
@given(st.integers(0, 20), edits | st.none())
def test_zip_with_corrupt_or_missing_member_is_imported_or_rejected(export_members, index, changes):
    files = dict(export_members)
    name = list(files)[index % len(files)]
    content = files.pop(name)
    try_import(zipped(files | ({name: corrupt(content, changes)} if changes else {})))


@pytest.mark.extended
@settings(deterministic, max_examples=60)
@given(
    st.sampled_from(["record.json", "state.json"]),
    st.integers(0, 99),
    st.sampled_from(INVALID_JSON_VALUES),
)
def test_zip_with_invalid_json_number_is_imported_or_rejected(export_members, name, index, value):
    text = export_members[name]
    numbers = list(re.finditer(rb'(?<=":)(null|[-\d.e]+)', text))
    start, end = numbers[index % len(numbers)].span()
    try_import(zipped(export_members | {name: text[:start] + value.encode() + text[end:]}))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("DROP TABLE particles", "no table 'particles'"),
        ("UPDATE version SET version_num = '3'", "format '3'"),
        ("DELETE FROM populations WHERE t >= 0", "no run with a finished generation"),
        ("DELETE FROM parameters WHERE id = 10", "lack a parameter"),
        ("UPDATE particles SET w = -w WHERE id = 5", "weights"),
        ("UPDATE particles SET w = 0 WHERE id > 50", "weights"),
        ("UPDATE parameters SET value = NULL WHERE id = 10", "not finite"),
        ("UPDATE models SET m = 1e9 WHERE m = 1", "numbered"),
        ("UPDATE populations SET t = 0 WHERE t = 1", "count up"),
        (
            "DROP TABLE samples; CREATE VIEW samples AS "
            + COUNTER_SQL.format(-1)
            + "SELECT i FROM n",
            "a view",
        ),
        ("ALTER TABLE samples ADD COLUMN big AS (zeroblob(1e9))", "'samples' differs"),
        (
            COUNTER_SQL.format(150_000) + "INSERT INTO particles (model_id, w) "
            "SELECT (SELECT model_id FROM particles WHERE id = 5), 1 FROM n",
            "100,000 particles",
        ),
        (
            COUNTER_SQL.format(300) + "INSERT INTO abc_smc (id) SELECT i + 2 FROM n;"
            "INSERT INTO populations (abc_smc_id, t) SELECT id, 0 FROM abc_smc",
            "200 runs",
        ),
    ],
)
def test_invalid_history_error_names_cause(stock_history, script, cause):
    assert cause in try_import(edit_database(stock_history.read_bytes(), script))


@pytest.mark.slow
def test_unbounded_query_exceeds_time_limit(stock_history):
    raises_timeout = pytest.raises(InputError, match="too long to read")
    with (
        limit_resources(),
        raises_timeout,
        connect_with_limits(make_read_only_uri(stock_history), stock_history) as connection,
    ):
        connection.execute(COUNTER_SQL.format(-1) + "SELECT count(*) FROM n")


def test_array_with_oversized_declared_shape_is_omitted(stock_history):
    script = f"UPDATE summary_statistics SET value = x'{make_npy_header((10**11,)).hex()}'"
    assert try_import(edit_database(stock_history.read_bytes(), script)) is None


def test_invalid_zip_error_names_cause(export_members):
    def replace_in_member(name, old, new):
        assert old in export_members[name]
        return zipped(export_members | {name: export_members[name].replace(old, new)})

    trigger = "CREATE TRIGGER t AFTER INSERT ON particles BEGIN DELETE FROM samples; END"
    cases = {
        "neither a pyABC history": b"a,b\n1,2\n",
        "one exported run": zipped({"model.py": ""}),
        "over the limit": set_declared_size(zipped({"history.db": ""}), 2**31),
        "outside the archive": zipped(export_members | {"../escape": ""}),
        "newer abcboard": replace_in_member("format.json", b": ", b": 99"),
        "not in its directory": replace_in_member(
            "models/0/model.json", b"model.py", b"../model.json"
        ),
        "time zone": replace_in_member("record.json", b'Z"', b'"'),
        "out-of-range number": replace_in_member(
            "state.json", b'"simulations":', b'"simulations":-'
        ),
        "16 MB": zipped(export_members | {"state.json": b" " * 20_000_000}),
        "a trigger": zipped(
            export_members | {"history.db": edit_database(export_members["history.db"], trigger)}
        ),
        "does not match": replace_in_member("record.json", b'"p0"', b'"other"'),
    }
    for cause, content in cases.items():
        assert cause in try_import(content)
