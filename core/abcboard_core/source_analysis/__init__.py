"""Static analysis of a model file, without executing it."""

import ast
import symtable
import warnings
from typing import Literal

from abcboard_core.api_model import ApiModel
from abcboard_core.errors import InputError
from abcboard_core.source_analysis.parameters import find_parameter_names
from abcboard_core.spec.priors import Prior

SIMULATOR_NAMES = ("simulate_batch", "simulate", "model")
OPTIONAL_FUNCTION_NAMES = ("summary", "distance", "observed", "constraint", "derived")


class ModelSourceInfo(ApiModel):
    """The result of statically analyzing a model's entry file."""

    kind: Literal["python", "command", "petab"] = "python"
    """What the entry file is: Python, the TOML file of a command, or a PEtab problem."""
    priors: dict[str, Prior] = {}
    """The priors of a PEtab problem's estimated parameters, which are a spec's defaults."""
    fixed_parameters: list[str] = []
    """The other parameters of a PEtab problem."""
    parameters: list[str] = []
    """The names that the simulator reads from its first argument: a suggestion for the priors."""
    is_script: bool = False
    """Whether the file refers to pyABC's ABCSMC, so that a worker must look for its analyses."""
    has_simulator: bool = True
    """False for a script with no function that could serve as a model on its own."""
    defines: list[str] = []
    """Which optional functions the file defines, such as summary and constraint."""
    complete: bool = True
    """False if the file can bind names dynamically, as by `import *`."""

    def is_missing_function(self, name: str) -> bool:
        """Return whether the file certainly does not define the optional function `name`."""
        return self.complete and name not in self.defines


def mentions_abcsmc(source: bytes) -> bool:
    """Return whether executing `source` may start a pyABC analysis."""
    return b"ABCSMC" in source


def analyze_source(
    source: bytes, file: str, function: str | None, imports_abcsmc: bool = False
) -> ModelSourceInfo:
    """Analyze `source`. Raise InputError for invalid Python, or if it has no model or analysis."""
    tree, names, is_complete = _parse_module(source, file)
    candidate_names = [function.partition(".")[0]] if function else list(SIMULATOR_NAMES)
    simulator = next((name for name in candidate_names if name in names), None)
    # A file with no simulator may start its analysis in a module beside it.
    is_script = not function and (mentions_abcsmc(source) or (simulator is None and imports_abcsmc))
    if simulator is None and is_complete and not is_script:
        function_names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        hint = f"Give one of its functions as the entry: {', '.join(function_names)}."
        raise InputError(
            f"{file} defines no {' or '.join(candidate_names)}. {hint if function_names else ''}",
            field="entry",
        )
    return ModelSourceInfo(
        parameters=find_parameter_names(tree, simulator or ""),
        is_script=is_script,
        has_simulator=simulator is not None or not is_complete,
        defines=[name for name in OPTIONAL_FUNCTION_NAMES if name in names],
        complete=is_complete,
    )


def analyze_functions(source: bytes, file: str) -> ModelSourceInfo:
    """Analyze a file that has only optional functions. Raise InputError for invalid Python."""
    _, names, is_complete = _parse_module(source, file)
    defines = [name for name in OPTIONAL_FUNCTION_NAMES if name in names]
    return ModelSourceInfo(defines=defines, complete=is_complete)


def _parse_module(source: bytes, file: str) -> tuple[ast.Module, set[str], bool]:
    """Return the syntax tree, the names that it binds, and whether those are certainly all."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, file)
            names = _collect_module_names(symtable.symtable(ast.unparse(tree), file, "exec"))
    except SyntaxError as error:
        location = f"{file}, line {error.lineno}" if error.lineno else file
        raise InputError(f"{location}: {error.msg}", line=error.lineno) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file} cannot be read as Python: {error}") from None
    return tree, names, not any(map(_binds_names_dynamically, ast.walk(tree)))


def _collect_module_names(scope: symtable.SymbolTable) -> set[str]:
    """Collect the names bound in the module, including by a function's `global` statement."""
    names = {
        symbol.get_name()
        for symbol in scope.get_symbols()
        if symbol.is_global() and (symbol.is_assigned() or symbol.is_imported())
    }
    return names.union(*map(_collect_module_names, scope.get_children()))


def _binds_names_dynamically(node: ast.AST) -> bool:
    match node:
        case ast.alias(name="*") | ast.Name(id="exec" | "globals"):
            return True
    return False
