"""Rules for the source that no linter checks."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = [
    path
    for package in ("streamnb", "consumers")
    for path in (ROOT / package).rglob("*.py")
    if not path.is_relative_to(ROOT / "streamnb" / "consumers")
]
TREES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in FILES}
CLASSES = [
    (path, node)
    for path, tree in TREES.items()
    for node in ast.walk(tree)
    if isinstance(node, ast.ClassDef)
]


def test_every_module_and_class_says_what_it_is_for():
    assert len(CLASSES) > 100
    silent = [path for path, tree in TREES.items() if not ast.get_docstring(tree)]
    assert silent + [(path, c.name) for path, c in CLASSES if not ast.get_docstring(c)] == []


def test_no_two_classes_or_type_aliases_share_a_name():
    aliases = [
        target.id
        for tree in TREES.values()
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and re.fullmatch(r"_?[A-Z][a-z]\w*", target.id)
    ]
    names = Counter(name.lstrip("_") for name in [*aliases, *(c.name for _, c in CLASSES)])
    assert [name for name, count in names.items() if count > 1] == []


def test_the_architecture_names_only_files_and_folders_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    paths = [path.as_posix() for path in [*FILES, *(ROOT / "tests").rglob("*.py")]]
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", page))
    assert len(named) > 40
    assert [name for name in named if not any(f"/{name}" in path for path in paths)] == []


def test_tests_do_not_import_benchmarks():
    sources = {path: path.read_text() for path in (ROOT / "tests").rglob("*.py")}
    importing = re.compile(r"^\s*(from|import) benchmarks\b", re.MULTILINE)
    assert [path for path, source in sources.items() if importing.search(source)] == []
