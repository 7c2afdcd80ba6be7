import io
import sqlite3
from contextlib import closing

import numpy as np

from abcboard_core.analysis.population import Population


def make_population(columns, weights=None, priors=None, t=0, true_values=None):
    values = np.column_stack(list(columns.values())).astype(float)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, dtype=float)
    return Population(
        list(columns),
        values,
        weights / weights.sum(),
        np.zeros(len(values)),
        t=t,
        model=0,
        epsilon=1,
        priors=priors or {},
        true_values=true_values or {},
    )


def edit_database(database, script):
    """Return the bytes of the SQLite file `database` after executing `script` on it."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(database)
        connection.executescript(script)
        return connection.serialize()


def encode_npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def import_runs(server, content, filename="fit.db"):
    return server.post("/imports", files={"file": (filename, content)})["runs"]


def get_error_detail(response, status):
    assert response.status_code == status, response.text
    return response.json()["detail"]
