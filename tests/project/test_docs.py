"""The docs' examples run, their links lead somewhere, and their references match the code."""

import ast
import enum
import functools
import importlib.util
import inspect
import re
from pathlib import Path

import msgspec
import pytest
from support import run_script

import steadytune as tune
from steadytune.experiment import records
from steadytune.storage.journal.format import Header

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    return [code for language, code in FENCE.findall(page.read_text()) if language == "python"]


def prose(page):
    return FENCE.sub("", page.read_text())


def code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def leading_names(text):
    """The names that spans of code start with: `load` for `load(path)`."""
    return {re.match(r"\w*", span)[0] for span in code_spans(text)}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@functools.cache
def public_names():
    submodules = [name for name in dir(tune) if inspect.ismodule(getattr(tune, name))]
    submodules += ["search.sample", "search.hyperopt", "search.optuna"]
    paths = ["steadytune", *(f"steadytune.{name}" for name in submodules)]
    modules = map(importlib.import_module, paths)
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def as_documented(parameter):
    """The parameter as the API page spells it: with no annotation, and an enum as its value."""
    default = parameter.default
    if isinstance(default, enum.Enum):
        default = default.value
    return parameter.replace(annotation=parameter.empty, default=default)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path):
    run_script(tmp_path, "\n\n".join(examples(page)), env={"HOME": str(tmp_path)})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_submodules_that_the_migration_page_lists_can_be_imported():
    page = prose(ROOT / "docs/migration.md")
    section = re.search(r"## Submodules\n(.*?)\n## ", page, re.DOTALL)[1]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    paths = code_spans(" ".join(first_cells))
    assert "search.repeater" in paths
    assert [path for path in paths if not importlib.util.find_spec(f"steadytune.{path}")] == []


def test_the_readme_lists_every_page():
    readme = prose(PAGES[0])
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_api_page_has_every_public_name():
    assert public_names().keys() - leading_names(prose(ROOT / "docs/api.md")) == set()


def test_the_api_page_gives_the_real_arguments_and_defaults():
    checked = set()
    for span in code_spans(prose(ROOT / "docs/api.md")):
        call = re.fullmatch(r"(\w+)(?:\.(\w+))?\((.*)\)", span)
        if not call or call[1] not in public_names():
            continue
        owner = public_names()[call[1]]
        real = inspect.signature(getattr(owner, call[2]) if call[2] else owner)
        expected = [
            as_documented(parameter)
            for parameter in real.parameters.values()
            if parameter.name != "self"
        ]
        documented = ast.unparse(ast.parse(f"def f({call[3]}): ...").body[0].args)
        assert f"({documented})" == str(inspect.Signature(expected)), span
        checked.add(call[1])
    functions = {name for name, value in public_names().items() if inspect.isfunction(value)}
    settings = {name for name in public_names() if name.endswith("Config")}
    assert (functions | settings) - checked == set()


def test_the_format_page_has_every_record_with_its_fields():
    text = prose(ROOT / "docs/format.md")
    rows = dict(re.findall(r"^\| `(\w+)` (.*(?:\n\| \| .*)*)", text, re.MULTILINE))
    bases = records.Value, records.Record, records.TrialRecord
    kinds = [
        kind
        for _, kind in inspect.getmembers(records, inspect.isclass)
        if kind.__module__ == records.__name__ and kind not in bases
    ]
    assert records.Reported in kinds
    for kind in [Header, *kinds]:
        is_struct = issubclass(kind, msgspec.Struct)
        names = set(kind.__struct_fields__ if is_struct else kind) - {"trial"}
        assert names - leading_names(rows[kind.__name__]) == set(), kind
