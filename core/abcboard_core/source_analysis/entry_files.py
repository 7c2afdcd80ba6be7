"""Analyzes the entry files that are not Python: those of a command and of a PEtab problem."""

from pathlib import Path

from abcboard_core.command_file import read_command_settings
from abcboard_core.errors import InputError
from abcboard_core.limits import MAX_SOURCE_BYTES, check_size
from abcboard_core.petab_files import locate_problem_files
from abcboard_core.source_analysis import ModelSourceInfo, analyze_functions
from abcboard_core.source_analysis.petab_priors import read_parameter_tables


def analyze_command(path: Path) -> ModelSourceInfo:
    settings = read_command_settings(path)
    info = ModelSourceInfo()
    if settings.functions:
        file = path.parent / settings.functions
        if file not in path.parent.rglob("*.py") or not file.is_file():
            raise InputError(f"{path.name}: functions: there is no Python file {file.name!r}.")
        check_size(settings.functions, file.stat().st_size, MAX_SOURCE_BYTES)
        info = analyze_functions(file.read_bytes(), settings.functions)
    names = settings.parameters or [name for name in settings.placeholders if name != "seed"]
    return info.model_copy(update={"kind": "command", "parameters": names})


def analyze_petab_problem(path: Path, root: Path) -> ModelSourceInfo:
    """Read the priors. A worker validates the other tables and the SBML model."""
    priors, fixed_names = read_parameter_tables(locate_problem_files(path, root)["parameter_file"])
    return ModelSourceInfo(
        kind="petab",
        priors=priors,
        fixed_parameters=fixed_names,
        parameters=list(priors),
        defines=["observed"],
    )
