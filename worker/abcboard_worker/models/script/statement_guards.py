"""Lets a script go on after a statement fails on the placeholder results of an analysis."""

import ast

GUARD_NAME = "__abcboard_skip_statement__"
"""A global of the script. It is called with the line number, and may raise the exception again."""

_SIMPLE_STATEMENTS = (
    ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Assert | ast.Import | ast.ImportFrom
)
_BLOCK_STATEMENTS = ast.For | ast.While | ast.If | ast.With


def add_statement_guards(tree: ast.Module) -> ast.Module:
    """Guard the top-level statements, and those of the functions that lead to a `run` call.

    Models and distances stay unchanged, and so does the body of the script's own `try`.
    """
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    callees = {function: _get_called_names(function) for function in functions}
    driver_names = {"ABCSMC"} | (
        {"run"} if any("new" in names for names in callees.values()) else set()
    )
    drivers: list[ast.FunctionDef] = []
    while added := [f for f in functions if f not in drivers and callees[f] & driver_names]:
        drivers += added
        driver_names |= {function.name for function in added}
    for function in drivers:
        function.body = _guard_block(function.body)
    tree.body = _guard_block(tree.body)
    return tree


def _get_called_names(function: ast.FunctionDef) -> set[str]:
    called = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in called}


def _guard_block(statements: list[ast.stmt]) -> list[ast.stmt]:
    return [_guard_statement(statement) for statement in statements]


def _guard_statement(statement: ast.stmt) -> ast.stmt:
    match statement:
        case ast.Expr(ast.Constant()) | ast.ImportFrom("__future__"):
            return statement
        case ast.For() | ast.While() | ast.If():
            statement.body = _guard_block(statement.body)
            statement.orelse = _guard_block(statement.orelse)
        case ast.With():
            statement.body = _guard_block(statement.body)
        case _ if not isinstance(statement, _SIMPLE_STATEMENTS):
            return statement
    # A name whose assignment failed is deleted, so that no analysis is built from its old value.
    names = {
        node.id
        for target in getattr(statement, "targets", [getattr(statement, "target", None)])
        if target and not isinstance(statement, _BLOCK_STATEMENTS)
        for node in ast.walk(target)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    deletions = "".join(f"; {name} = None; del {name}" for name in sorted(names))
    source = f"try: pass\nexcept Exception: {GUARD_NAME}({statement.lineno}){deletions}"
    (guard,) = ast.parse(source).body
    assert isinstance(guard, ast.Try)
    for node in ast.walk(guard):
        ast.copy_location(node, statement)
    guard.body = [statement]
    return guard
