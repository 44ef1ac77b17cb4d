"""Following which packages, beyond NumPy, each name in a notebook's code depends on."""

import ast
import symtable
import sys
from collections.abc import Iterator, Mapping

_IN_BROWSER = sys.stdlib_module_names | {"numpy"}


def _global_reads(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name()
    for child in scope.get_children():
        yield from _global_reads(child)


def _imports(code: ast.AST) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def _changed_in_place(code: ast.AST) -> Iterator[str]:
    """The `x` of each `x[i] = `, `x.loc[i] = `, `x += ` and `x.append()` outside a function."""
    match code:
        case ast.FunctionDef() | ast.ClassDef():
            return
        case (
            ast.Subscript(ast.Name(name) | ast.Attribute(ast.Name(name)), ctx=ast.Store())
            | ast.AugAssign(target=ast.Name(name))
            | ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "update")))
        ):
            yield name
    for child in ast.iter_child_nodes(code):
        yield from _changed_in_place(child)


class Needs:
    """Reads statements in the order in which they run, without running them."""

    def __init__(self, by_name: Mapping[str, set[str]] | None = None) -> None:
        self.by_name = dict(by_name or {})

    def of(self, code: ast.AST) -> set[str]:
        """The packages that `code` needs and a browser lacks."""
        scope = symtable.symtable(ast.unparse(code), "cell", "exec")
        names = [*_global_reads(scope), *_changed_in_place(code)]
        inherited = [self.by_name.get(name, set()) for name in names]
        return (set(_imports(code)) - _IN_BROWSER).union(*inherited)

    def read(self, statement: ast.stmt) -> set[str]:
        """Hand the statement's needs on to the names that it sets, and return them."""
        needs = self.of(statement)
        symbols = symtable.symtable(ast.unparse(statement), "cell", "exec").get_symbols()
        names = [each.get_name() for each in symbols if each.is_assigned() or each.is_imported()]
        self.by_name |= dict.fromkeys([*names, *_changed_in_place(statement)], needs)
        return needs
