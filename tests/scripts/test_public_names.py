"""import-linter sees which modules plugins import; this sees which names they take."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = sorted([*ROOT.glob("backends/*/esker_*"), *ROOT.glob("plugins/*/esker_*")])


def private_names(source, own_package):
    def is_shared(module):
        return module.partition(".")[0] in {"esker", "esker_simt"} - {own_package}

    nodes = list(ast.walk(ast.parse(source)))
    taken, modules = set(), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "esker":
            modules |= {a.asname or a.name: f"esker.{a.name}" for a in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level and is_shared(node.module):
            taken |= {(node.module, alias.name) for alias in node.names}
        elif isinstance(node, ast.Import):
            modules |= {a.asname or a.name: a.name for a in node.names if is_shared(a.name)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in modules:
            taken.add((modules[ast.unparse(node.value)], node.attr))
    return sorted(
        f"{module}.{name}"
        for module, name in taken
        if name not in getattr(importlib.import_module(module), "__all__", ())
    )


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_plugins_take_only_public_names(package):
    sources = [path.read_text(encoding="utf-8") for path in package.rglob("*.py")]
    assert sources
    assert [name for source in sources for name in private_names(source, package.name)] == []


def test_a_private_name_is_noticed():
    source = "from esker.hooks import hookimpl, specs\nimport esker.host as h\nh.storage"
    assert private_names(source, "esker_cpu") == ["esker.hooks.specs", "esker.host.storage"]
