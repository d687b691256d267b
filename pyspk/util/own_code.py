"""Digests of the source of users' own classes, so that an edit is noticed. Nothing here imports or runs that code."""

import ast
import importlib.util
import json
import re
import site
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from pyspk.util.files import digest

_QUOTED_IMPORT_PATH = re.compile(r'"([^\W\d][\w.]*:[^\W\d][\w.]*)"')
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_EVERY_NAME = "*"
# A config may name their classes, but an upgrade of them is no edit.
_NEVER_OWN = ("pyspk", "torch")


def _find_module(name: str) -> ModuleSpec | None:
    package, _, _ = name.rpartition(".")
    if not package:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # A module made at run time, such as a notebook's __main__, has no source.
            return None
    parent = _find_module(package)  # importlib's own search would import it.
    folders = parent and parent.submodule_search_locations
    return PathFinder.find_spec(name.rpartition(".")[2], list(folders)) if folders else None


def _is_installed(file: Path) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(file.is_relative_to(folder) for folder in folders)


def _statements(file: Path) -> list[ast.stmt]:
    """A module's top level, without docstrings and without what runs only as a script."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Importing it will say where.
        return []
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    return [node for node in tree.body if not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test))]


def _defined_names(statement: ast.stmt) -> set[str]:
    """Empty where any name may be affected, as by a call or an assignment to an attribute."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names} - {_EVERY_NAME}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {target.id for target in targets if isinstance(target, ast.Name)}
    return set()


def _needed_names(statement: ast.stmt, module: str, package: str) -> Iterator[tuple[str, str]]:
    """Yield (module, name) for what the statement uses or imports."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, ast.Import):
            yield from ((alias.name, _EVERY_NAME) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".") if package else []):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:  # Each is either defined there or a submodule.
                yield from ((source, alias.name), (f"{source}.{alias.name}", _EVERY_NAME))


def _for_one_name(statement: ast.stmt, name: str) -> ast.stmt:
    """Importing one more name for another class changes nothing for this one."""
    if isinstance(statement, ast.ImportFrom) and name in _defined_names(statement):
        aliases = [alias for alias in statement.names if (alias.asname or alias.name) == name]
        return ast.ImportFrom(statement.module, aliases, statement.level)
    return statement


class _Sources:
    """The top-level statements that a class depends on, in its own package and in modules that are not installed."""

    def __init__(self, module: str, name: str) -> None:
        self._own_package = module.partition(".")[0]
        self._modules: dict[str, tuple[str, list[ast.stmt]]] = {}
        self.texts: dict[tuple[str, str], list[str]] = {}
        waiting = [(module, name)]
        while waiting:
            if (wanted := waiting.pop()) not in self.texts:
                waiting += self._follow(*wanted)

    def _read(self, module: str) -> tuple[str, list[ast.stmt]]:
        """The package that its relative imports start from, and its statements."""
        spec = _find_module(module)
        if spec is None or not (spec.origin or "").endswith(".py"):
            return "", []
        file, top_package = Path(str(spec.origin)), module.partition(".")[0]
        if top_package in _NEVER_OWN or (top_package != self._own_package and _is_installed(file)):
            return "", []
        return module if spec.submodule_search_locations else module.rpartition(".")[0], _statements(file)

    def _follow(self, module: str, name: str) -> list[tuple[str, str]]:
        if module not in self._modules:
            self._modules[module] = self._read(module)
        package, statements = self._modules[module]
        affecting = [
            _for_one_name(statement, name)
            for statement in statements
            if name == _EVERY_NAME or name in (_defined_names(statement) or {name})
        ]
        self.texts[module, name] = [ast.unparse(statement) for statement in affecting]
        return [needed for statement in affecting for needed in _needed_names(statement, module, package)]


def source_digest(import_path: str) -> str | None:
    """Of the class and all the user's code that it uses, but not of comments or layout. None if there is no source."""
    module, _, name = import_path.partition(":")
    texts = _Sources(module, name.partition(".")[0]).texts
    return digest(sorted([place, own] for place, own in texts.items() if own)) if any(texts.values()) else None


def source_digests(settings: object) -> dict[str, str]:
    """For each import path among these JSON-like values."""
    paths = sorted(set(_QUOTED_IMPORT_PATH.findall(json.dumps(settings, default=str, ensure_ascii=False))))
    return {path: found for path in paths if (found := source_digest(path))}


def with_own_classes(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A step's inputs, with the source of the classes that they name as one more."""
    sources = source_digests(inputs)
    return {**inputs, "own classes": sources} if sources else dict(inputs)
