"""Statically finds the parameter names that a simulator reads from its first argument."""

import ast
from collections.abc import Iterator

_MAX_RESOLUTION_DEPTH = 4  # of nested calls and wrappers

Function = ast.FunctionDef | ast.Lambda
Definitions = dict[str, ast.AST]


def find_parameter_names(tree: ast.Module, simulator: str) -> list[str]:
    """List the parameter names that `simulator` reads, in order of first access."""
    definitions: Definitions = {}
    for statement in tree.body:
        match statement:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                definitions[name] = statement
            case ast.Assign([ast.Name(name)], value):
                definitions[name] = value
    function = _resolve_function(definitions.get(simulator), definitions)
    return (
        list(dict.fromkeys(_iterate_accessed_names(function, 0, definitions, set())))
        if function
        else []
    )


def _resolve_function(
    node: ast.AST | None, definitions: Definitions, depth: int = 0
) -> Function | None:
    """Resolve `node` to a function, through aliases, instances, closures and wrappers."""
    inner: ast.AST | None = None
    match node:
        case ast.FunctionDef() | ast.Lambda():
            return node
        case ast.Name(name):
            inner = definitions.get(name)
        case ast.Attribute(ast.Call(ast.Name(factory)), name):
            inner = _find_inner_function(definitions.get(factory), (name,))
        case ast.Call(ast.Name(factory)) if factory in definitions:
            inner = _find_inner_function(definitions[factory], ("__call__", "sample"))
        case ast.Call(_, [wrapped, *_]):
            inner = wrapped
    return (
        _resolve_function(inner, definitions, depth + 1)
        if inner and depth < _MAX_RESOLUTION_DEPTH
        else None
    )


def _find_inner_function(factory: ast.AST | None, methods: tuple[str, ...]) -> ast.AST | None:
    """Return a class's method among `methods`, or the function that `factory` returns."""
    if not isinstance(factory, ast.ClassDef | ast.FunctionDef):
        return None
    inner_functions = {
        node.name: node for node in factory.body if isinstance(node, ast.FunctionDef)
    }
    match factory.body[-1]:
        case ast.Return(ast.Name(name)):
            return inner_functions.get(name)
        case ast.Return(value):
            return value
    return next((inner_functions[name] for name in methods if name in inner_functions), None)


def _iterate_accessed_names(
    function: Function, position: int, definitions: Definitions, visited: set[ast.AST]
) -> Iterator[str]:
    """Yield the names in `p["a"]`, `p.a`, `p.get("a")`, `p[n] for n in names`, `f(p)`, `f(**p)`."""
    arguments = [argument.arg for argument in function.args.args if argument.arg != "self"]
    if position >= len(arguments) or function in visited or len(visited) > 50:
        return
    visited.add(function)
    parameter_argument = arguments[position]
    loop_iterables = {
        node.target.id: definitions.get(node.iter.id)
        if isinstance(node.iter, ast.Name)
        else node.iter
        for node in ast.walk(function)
        if isinstance(node, ast.comprehension | ast.For) and isinstance(node.target, ast.Name)
    }
    expressions = (node for node in ast.walk(function) if isinstance(node, ast.expr))
    for node in sorted(expressions, key=lambda node: (node.lineno, node.col_offset)):
        match node:
            case ast.Subscript(ast.Name(name), key, ast.Load()) | ast.Call(
                ast.Attribute(ast.Name(name), "get"), [key, *_]
            ) if name == parameter_argument:
                yield from _extract_strings(
                    loop_iterables.get(key.id) if isinstance(key, ast.Name) else key
                )
            case ast.Attribute(ast.Name(name), field) if name == parameter_argument:
                if not hasattr(dict, field):
                    yield field
            case ast.Call(ast.Name() as callee, call_arguments, keywords):
                if called_function := _resolve_function(callee, definitions):
                    for index, value in enumerate(call_arguments):
                        if _is_name(value, parameter_argument):
                            yield from _iterate_accessed_names(
                                called_function, index, definitions, visited
                            )
                    if any(
                        not keyword.arg and _is_name(keyword.value, parameter_argument)
                        for keyword in keywords
                    ):
                        yield from _list_unbound_arguments(called_function, node)


def _list_unbound_arguments(function: Function, call: ast.Call) -> list[str]:
    """List the arguments of `function` that have no default and that `call` does not pass."""
    arguments = function.args.args
    required = arguments[len(call.args) : len(arguments) - len(function.args.defaults)]
    bound_names = {keyword.arg for keyword in call.keywords}
    return [argument.arg for argument in required if argument.arg not in bound_names]


def _is_name(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _extract_strings(node: ast.AST | None) -> list[str]:
    items = node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    constants = (item.value for item in items if isinstance(item, ast.Constant))
    return [value for value in constants if isinstance(value, str)]
