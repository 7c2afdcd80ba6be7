"""Generation of a model file from Python functions and their dependencies, without pickling."""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from abcboard.literals import NoLiteralError, format_literal
from abcboard_core.errors import InputError
from abcboard_core.fingerprint import get_code_fingerprint, iterate_code_objects

_HOOK_NAMES = ("summary", "distance", "observed", "constraint", "derived")
_USE_FILE_ADVICE = 'Put the model in a file, and pass its path: model="model.py".'
_FILE_HEADER = "from __future__ import annotations\n\n"


def generate_model_source(simulator: Any, hooks: Mapping[str, Any]) -> tuple[str, str]:
    """Return the model file's source and the simulator's name in it.

    As in a model file, `summary`, `distance` and `observed` functions in the simulator's module are
    included. `hooks` overrides them.
    """
    function = _unwrap_function(simulator, "model")
    model_file = _ModelFile(function.__globals__)
    model_file.add_definition(function.__name__, simulator, "model")
    sibling_hooks = {
        name: value
        for name in _HOOK_NAMES
        if inspect.isfunction(inspect.unwrap(value := function.__globals__.get(name, 0)))
    }
    for name, hook in (sibling_hooks | dict(hooks)).items():
        model_file.add_definition(name, hook, name)
    return model_file.render_source(), function.__name__


class _ModelFile:
    def __init__(self, module_globals: dict[str, Any]) -> None:
        self._module_globals = module_globals
        self._values: dict[str, Any] = {}
        self._imports: list[str] = []
        self._definitions: list[str] = []

    def render_source(self) -> str:
        imports = "\n".join(dict.fromkeys(self._imports))
        return _FILE_HEADER + "\n\n\n".join(filter(None, [imports, *self._definitions])) + "\n"

    def add_definition(self, name: str, value: Any, field: str) -> None:
        """Bind `name` to `value` in the file. `field` is the spec field to name in errors."""
        if name in self._values:
            if self._values[name] is not value:
                raise _make_source_error(field, f"{name!r} refers to two different objects in it")
            return
        self._values[name] = value
        if isinstance(value, ModuleType):
            if _is_local_module(value):
                raise _make_source_error(
                    field, f"it uses your module {value.__name__}, which workers lack"
                )
            alias = "" if value.__name__ == name else f" as {name}"
            self._imports.append(f"import {value.__name__}{alias}")
        elif import_path := self._find_import_path(value):
            module_name, attribute = import_path
            alias = "" if attribute == name else f" as {name}"
            self._imports.append(f"from {module_name} import {attribute}{alias}")
        elif callable(value):
            self._add_function(name, value, field)
        else:
            self._definitions.append(f"{name} = {self._format_constant(name, value, field)}")

    def _find_import_path(self, value: Any) -> tuple[str, str] | None:
        """Find the module and attribute name from which a library's callable can be imported."""
        if (
            not callable(value)
            or getattr(inspect.unwrap(value), "__globals__", 0) is self._module_globals
        ):
            return None
        owner = getattr(value, "__self__", value)
        declared_module = getattr(value, "__module__", None) or type(owner).__module__
        parts = declared_module.split(".")
        # The shortest module path is the public one. Search by identity, because SciPy's
        # distributions have no __name__.
        for module_name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            if (module := sys.modules.get(module_name)) and not _is_local_module(module):
                for name, attribute_value in list(vars(module).items()):
                    if attribute_value is value and not name.startswith("_"):
                        return module_name, name
        return None

    def _format_constant(self, name: str, value: Any, field: str) -> str:
        try:
            return format_literal(value, self._imports)
        except NoLiteralError as error:
            raise _make_source_error(field, f"it uses {name!r}, which {error}") from None
        except RecursionError:
            raise _make_source_error(field, f"it uses {name!r}, which contains itself") from None

    def _add_function(self, name: str, value: Any, field: str) -> None:
        function = _unwrap_function(value, field, name)
        source, node = _parse_definition(function, field)
        if node.name != name:
            self.add_definition(node.name, value, field)
            self._definitions.append(f"{name} = {node.name}")
            return
        original_dump = ast.dump(node)
        if _count_wrappers(value) > len(node.decorator_list):
            raise _make_source_error(
                field, f"{name!r} is wrapped, but not by a decorator above its def"
            )
        if value is function:
            # The decorators had no effect, or their wrapper is emitted separately.
            node.decorator_list = []
        # Defaults were evaluated at definition time, from names that may have been rebound since.
        arguments, keyword_defaults = node.args, function.__kwdefaults__ or {}
        for index, default in enumerate(function.__defaults__ or ()):
            arguments.defaults[index] = self._bind_default(
                arguments.defaults[index], default, field
            )
        for index, (key, default_node) in enumerate(
            zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        ):
            arguments.kw_defaults[index] = default_node and self._bind_default(
                default_node, keyword_defaults[key.arg], field
            )
        if ast.dump(node) != original_dump:
            source = ast.unparse(node)

        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        scope = function.__globals__ | {name: cell.cell_contents for name, cell in cells}
        try:
            referenced_names = sorted(
                set(_iterate_global_names(symtable.symtable(_FILE_HEADER + source, name, "exec")))
            )
        except SyntaxError as error:
            raise _make_source_error(
                field, f"{name!r} cannot be compiled at module level ({error.msg})"
            ) from None
        for referenced_name in referenced_names:
            if referenced_name == name and scope.get(name) is not value:
                continue  # Only the definition itself refers to it.
            if referenced_name in scope and not referenced_name.startswith("__"):
                self.add_definition(referenced_name, scope[referenced_name], field)
            elif not (
                referenced_name in self._values
                or referenced_name.startswith("__")
                or hasattr(builtins, referenced_name)
            ):
                raise _make_source_error(
                    field, f"it uses {referenced_name!r}, which is not defined"
                )
        self._imports += [f"import {module}" for module in _iterate_submodules(node, scope)]
        self._definitions.append(source.rstrip())

    def _bind_default(self, node: ast.expr, value: Any, field: str) -> ast.expr:
        if isinstance(node, ast.Constant) and node.value == value:
            return node
        name = f"_default_{len(self._values)}"
        try:
            self.add_definition(name, value, field)
        except InputError as error:
            message = error.message.replace(name, ast.unparse(node))
            raise InputError(message, field=error.field) from None
        return ast.Name(name, ast.Load())


def _make_source_error(field: str, reason: str, advice: str = _USE_FILE_ADVICE) -> InputError:
    return InputError(
        f"the function cannot be sent as source, because {reason}. {advice}", field=field
    )


def _unwrap_function(value: Any, field: str, name: str | None = None) -> FunctionType:
    """Return the function inside any decorators, or raise InputError if it has no `def`."""
    function = inspect.unwrap(value)
    subject = f"it uses {name!r}, which" if name and name != field else "it"
    if not inspect.isfunction(function):
        kind = "a class" if inspect.isclass(function) else f"of type {type(function).__name__}"
        raise _make_source_error(field, f"{subject} is {kind} and not a function written with def")
    if function.__name__ == "<lambda>":
        raise _make_source_error(field, f"{subject} is a lambda", "Write it with def.")
    return function


def _count_wrappers(value: Any) -> int:
    return 1 + _count_wrappers(value.__wrapped__) if hasattr(value, "__wrapped__") else 0


def _parse_definition(function: FunctionType, field: str) -> tuple[str, ast.FunctionDef]:
    name, code = function.__name__, function.__code__
    try:
        source = inspect.getsource(function)
    except OSError:
        raise _make_source_error(
            field, f"Python kept no source of {name!r}, as at a plain prompt"
        ) from None
    if Path(code.co_filename).is_file() and not _matches_source_file(code):
        reason = f"{Path(code.co_filename).name} has changed since {name!r} was loaded from it"
        raise _make_source_error(
            field, reason, "Load it again, or pass the file's path as the model."
        )
    # As the body of an `if`, indented code parses with its multi-line strings unchanged.
    tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    node = next((child for child in ast.walk(tree) if isinstance(child, ast.FunctionDef)), None)
    if node is None:
        raise _make_source_error(field, f"{name!r} is not written with a plain def")
    dedented_source = textwrap.dedent(source)
    if dedented_source[0].isspace() or ast.dump(ast.parse(dedented_source).body[0]) != ast.dump(
        node
    ):
        dedented_source = ast.unparse(node)
    return dedented_source, node


def _matches_source_file(code: CodeType) -> bool:
    """Check that the file of `code` still defines a function with this name and fingerprint."""
    path = code.co_filename
    try:
        with warnings.catch_warnings(action="ignore"):
            module_code = compile("".join(linecache.getlines(path)), path, "exec")
    except SyntaxError:
        return False
    fingerprint = get_code_fingerprint(code)
    return any(
        candidate.co_name == code.co_name and get_code_fingerprint(candidate) == fingerprint
        for candidate in iterate_code_objects(module_code)
    )


def _iterate_global_names(table: symtable.SymbolTable) -> Iterator[str]:
    """Yield the global names that the code reads in any of its scopes."""
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for child in table.get_children():
        yield from _iterate_global_names(child)


def _iterate_submodules(node: ast.AST, scope: Mapping[str, Any]) -> Iterator[str]:
    """Yield the submodules that `node` accesses by attribute, as after `import scipy.stats`."""
    for child in ast.walk(node):
        if isinstance(child, ast.Attribute):
            root, _, rest = ast.unparse(child).partition(".")
            if (
                getattr(scope.get(root), "__name__", None) == root
                and f"{root}.{rest}" in sys.modules
            ):
                yield f"{root}.{rest}"


def _is_local_module(module: ModuleType) -> bool:
    """Check whether `module` is importable only from the working or the script's directory."""
    top_level_module = sys.modules.get(module.__name__.partition(".")[0], module)
    locations = [
        *getattr(top_level_module, "__path__", ()),
        getattr(top_level_module, "__file__", None),
    ]
    script_path = getattr(sys.modules["__main__"], "__file__", None) or "script"
    local_directories = {Path.cwd().resolve(), Path(script_path).resolve().parent}
    return top_level_module.__name__ == "__main__" or any(
        Path(location).resolve().parent in local_directories for location in locations if location
    )
