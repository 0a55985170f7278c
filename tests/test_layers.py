"""Imports follow the order of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "lib" / "coarsenrank"


def read_layer_order():
    """Return the modules in the first column of the layer table, from top to bottom."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    [table] = [block for block in page.split("\n\n") if "\n| `cli/`" in block]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return re.findall(r"`(\w+)/?`", " ".join(cells))


def find_imported_layers(node):
    """Yield the top-level modules of the package that `node` imports at run time."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.startswith("coarsenrank"):
        yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from find_imported_layers(child)


def test_no_module_imports_a_higher_layer():
    order = read_layer_order()
    upward_imports = [
        f"{path.relative_to(PACKAGE)} imports {target}"
        for path in PACKAGE.rglob("*.py")
        if not (layer := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for target in find_imported_layers(ast.parse(path.read_text(encoding="utf-8")))
        if order.index(target) < order.index(layer)
    ]
    assert upward_imports == []
