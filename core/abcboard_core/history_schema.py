"""The tables of a pyABC history in format 2, without loading pyABC."""

import sqlite3

FORMAT_VERSION = "2"

TABLES = {
    "abc_smc": "start_time DATETIME, end_time DATETIME, json_parameters VARCHAR(5000), "
    "distance_function VARCHAR(5000), epsilon_function VARCHAR(5000), "
    "population_strategy VARCHAR(5000), git_hash VARCHAR(120)",
    "populations": "abc_smc_id INTEGER, t INTEGER, population_end_time DATETIME, "
    "wall_time FLOAT, nr_samples INTEGER, epsilon FLOAT",
    "models": "population_id INTEGER, m INTEGER, name VARCHAR(200), p_model FLOAT",
    "particles": "model_id INTEGER, w FLOAT, proposal_id INTEGER",
    "parameters": "particle_id INTEGER, name VARCHAR(200), value FLOAT",
    "samples": "particle_id INTEGER, distance FLOAT",
    "summary_statistics": "sample_id INTEGER, name VARCHAR(200), value BLOB",
}
"""The columns besides `id`. Except in `abc_smc`, the first is the key of the parent table."""


def list_columns(table: str) -> list[str]:
    return [column.split()[0] for column in TABLES[table].split(", ")]


def create_tables(connection: sqlite3.Connection) -> None:
    """Create pyABC's tables in the main database, with the indexes that pyABC lacks."""
    connection.execute("CREATE TABLE main.version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    connection.execute("INSERT INTO main.version VALUES (?)", (FORMAT_VERSION,))
    for table, definition in TABLES.items():
        connection.execute(f"CREATE TABLE main.{table} (id INTEGER PRIMARY KEY, {definition})")
        if table != "abc_smc":
            key = "t" if table == "populations" else list_columns(table)[0]
            connection.execute(f"CREATE INDEX main.{table}_{key} ON {table} ({key})")
