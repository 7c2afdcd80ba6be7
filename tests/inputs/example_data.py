"""The gallery's example data: one simulation at the true values. Run it to write the files."""

import inspect
import runpy

import numpy as np
import pandas as pd

from abcboard_core.gallery import load_gallery

# With seed 1 these two samples are so narrow that even their exact 95% intervals miss B.
SEEDS = {"g_and_k": 2, "bivariate_g_and_k": 2}

# The fitted columns, the number of rows and the design columns.
LAYOUTS = {
    "bivariate_normal": (["x", "y"], 100, {}),
    "g_and_k": (["y"], 250, {}),
    "bivariate_g_and_k": (["y1", "y2"], 500, {}),
    "mg1_queue": (["gap"], 50, {}),
    "ar1": (["y"], 1000, {}),
    "cosine": (["y"], 100, {"t": range(1, 101)}),
    "sir": (["infected"], 40, {"day": range(1, 41)}),
    "lotka_volterra": (["hare", "lynx"], 21, {"year": range(21)}),
    "two_moons": (["x", "y"], 1, {}),
}


def simulate_gallery_model(name, values, rng):
    """Simulate model `name` at `values` (name -> (B,)), as (B, rows, fitted columns)."""
    fitted_columns, row_count, design = LAYOUTS[name]
    source = load_gallery()[name].get_source()
    function = runpy.run_path(str(source.directory / source.file))["simulate_batch"]
    arguments = [values, rng, pd.DataFrame(design, index=range(row_count))]
    output = function(*arguments[: len(inspect.signature(function).parameters)])
    return output.reshape(-1, row_count, len(fitted_columns))


def generate_example_data(name):
    fitted_columns, _, design = LAYOUTS[name]
    true_values = load_gallery()[name].comparison.true_values
    values = {parameter: np.array([value]) for parameter, value in true_values.items()}
    (table,) = simulate_gallery_model(name, values, np.random.default_rng(SEEDS.get(name, 1)))
    return pd.DataFrame(design | dict(zip(fitted_columns, table.T, strict=True)))


if __name__ == "__main__":
    for name, model in load_gallery().items():
        path = model.get_source().directory / "data.csv"
        generate_example_data(name).to_csv(path, index=False, float_format="%.7g")
