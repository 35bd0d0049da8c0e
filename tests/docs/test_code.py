"""No code in the manual, the docstrings or examples/ goes unchecked."""

import ast
import configparser
import doctest
import os
import re
import runpy
import shlex
import sys

import pytest
from PIL import Image

import keras_hidden as kh
from tests.contract.exports import DOWNLOADS, EXPORTS
from tests.docs.pages import PAGES, blocks, each_page, prose
from tests.support import ROOT

SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")
EXTRAS = set(SETUP["options.extras_require"])
# Programs that the manual calls, and scripts that stand for the reader's own.
PROGRAMS = {"apt", "mkdocs", "pip", "pytest", "python", "python3", "ray"}
READERS_SCRIPTS = {"my_search.py"}


def pages_with(language):
    found = [page for page in PAGES if blocks(page.read_text(), language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def write_photos(folder):
    """The folder that the first pages take the reader to have: red and blue images."""
    for number in range(20):
        name, size = ("blue", "red")[number % 2], (70 + number, 90 - number)
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, name).save(folder / name / f"{number}.jpg")


# What the walks say of their results, as expressions on the names in their code.
CLAIMS = {
    "your-folder.md": "list(chances.argmax(1)) == list(valid.labels[:2])",
    "not-learning.md": "history.history['accuracy'][-1] < 0.15"
    " and mended.history['accuracy'][-1] > 0.5 and 'lsuv' in str(report)",
    "which-technique.md": "result['flips'].verdict == 'worse'",
}


@pytest.mark.slow
@pages_with("python")
def test_python_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name in ("README.md", "index.md", "your-folder.md"):
        write_photos(tmp_path / "photos")
    # Functions that change nothing stand in for the default translation models.
    monkeypatch.setattr("keras_hidden.text._back_translation._DEFAULTS", (list, list))
    namespace = {"__name__": "page"}
    for block in blocks(page.read_text(), "python"):
        # Blank lines in front give tracebacks the page's own line numbers.
        exec(compile("\n" * block.lines_before + block.code, page, "exec"), namespace)
    assert page.name not in CLAIMS or eval(CLAIMS[page.name], namespace)


@pages_with("json")
def test_json_is_a_policy(page):
    for block in blocks(page.read_text(), "json"):
        assert kh.augment.Policy.from_json(block.code).sub_policies


def unchecked_code(text):
    """The first line of each block that no test of this module would read."""
    text = re.sub(r"^<(python|sh|json)>$", "", prose(text), flags=re.M)
    fenced = r"^<\w*>$|^[ >]*(?:```|~~~).*|<pre\b.*"
    indented = r"(?<=\n\n)(?: {4}|\t).*"
    return re.findall(f"{fenced}|{indented}", text, re.M)


@each_page
def test_every_block_is_python_sh_or_json(page):
    assert unchecked_code(page.read_text()) == []


@pytest.mark.parametrize(
    "block",
    [
        "```py\nx\n```",
        "```\nx\n```",
        "```python title=a\nx\n```",
        "```python\nx",
        "~~~python\nx\n~~~",
        "- Item\n  ```python\n  x\n  ```",
        "    x",
    ],
)
def test_other_blocks_are_noticed(block):
    assert unchecked_code(f"Text\n\n{block}\n")


def commands(text):
    """The words of each command, in `sh` blocks and within sentences."""
    lines = [
        line
        for block in blocks(text, "sh")
        for line in block.code.replace("\\\n", " ").splitlines()
    ]
    starts = "|".join([*PROGRAMS, r"\w+=\w+ pytest"])
    lines += re.findall(rf"`((?:{starts}) [^`]*)`", prose(text))
    for command in (part for line in lines for part in line.split("&&")):
        words = shlex.split(command, comments=True)
        words = [word for word in words if not re.match(r"[A-Z_]+=", word)]
        if words:
            yield [words[0].removeprefix(".venv/bin/"), *words[1:]]


def faults(words):
    program, *arguments = words
    if program not in PROGRAMS and not os.access(ROOT / program, os.X_OK):
        yield program
    for word in set(arguments) - READERS_SCRIPTS:
        if match := re.fullmatch(r"\.\[(.*)\]", word):
            yield from set(match[1].split(",")) - EXTRAS
        elif word.startswith("tests."):
            if not (ROOT / f"{word.replace('.', '/')}.py").exists():
                yield word
        elif re.fullmatch(r"tests/.*|.*\.py", word) and not (ROOT / word).exists():
            yield word


@each_page
def test_commands_name_real_scripts_and_extras(page):
    text = page.read_text()
    assert [fault for words in commands(text) for fault in faults(words)] == []
    assert set(re.findall(r"`(\w+)`\s+extra\b", text)) <= EXTRAS
    paths = re.findall(r"`((?:examples|tests|\.ci)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ('pip install ".[plots,pictures]"', "pictures"),
        ("python examples/missing.py", "examples/missing.py"),
        ("python -m tests.missing", "tests.missing"),
        ("pytest && .ci/missing", ".ci/missing"),
    ],
)
def test_wrong_commands_are_noticed(command, fault):
    found = commands(f"```sh\n{command}\n```")
    assert [one for words in found for one in faults(words)] == [fault]


def options_by_script():
    given = {}
    for page in PAGES:
        for words in commands(page.read_text()):
            options = {word.split("=")[0] for word in words if word.startswith("--")}
            if options and words[1].startswith("examples/"):
                given.setdefault(words[1], set()).update(options)
    return given


@pytest.mark.slow
@pytest.mark.parametrize("script", options_by_script())
def test_a_script_has_the_options_that_the_manual_gives_it(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend((ROOT / script).parent)
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / script), run_name="__main__")
    offered = re.findall(r"--[\w-]+", capsys.readouterr().out)
    assert options_by_script()[script] - set(offered) == set()


def test_every_doctest_belongs_to_an_export():
    """The contract suite runs those of the exports, and no others."""
    run = {
        example.source.splitlines()[0]
        for name, value in EXPORTS.items()
        for test in doctest.DocTestFinder().find(value, name)
        for example in test.examples
        if name in DOWNLOADS or not example.options.get(doctest.SKIP)
    }
    for folder in ("keras_hidden", "examples"):
        for path in (ROOT / folder).rglob("*.py"):
            assert set(re.findall(r">>> (.*)", path.read_text())) <= run, path


def imported(path):
    """Every part of every name that a file imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names += [getattr(node, "module", None) or ""]
            names += [alias.name for alias in node.names]
    return {part for name in names for part in name.split(".")}


def test_every_script_in_examples_is_run_by_a_test():
    tests = [p for p in (ROOT / "tests").rglob("test_*.py") if p.parent.name != "docs"]
    sources = [test.read_text() for test in tests]
    files = set((ROOT / "examples").rglob("[!_]*.py"))
    scripts = {path for path in files if "__main__" in path.read_text()}

    def is_named(script, source):
        """By its path, or by its stem in a test that names its folder."""
        name = re.escape(script.relative_to(ROOT / "examples").as_posix())
        folder = script.parent.relative_to(ROOT).as_posix()
        by_stem = f'"{folder}"' in source and f'"{script.stem}"' in source
        return by_stem or re.search(rf'"(examples/)?{name}"', source)

    assert [s for s in scripts if not any(is_named(s, one) for one in sources)] == []
    used = set().union(*map(imported, (ROOT / "examples").rglob("*.py")))
    assert [path for path in files - scripts if path.stem not in used] == []
