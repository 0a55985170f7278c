"""Run the examples of the README and the manual, one page at a time, in a temporary directory.

A page's `python` blocks share one namespace. In `sh` blocks, only the lines that start with
`coarsenrank` run. In `console` blocks the `$ coarsenrank` lines run, and the text under each must
occur in its output, where a line of `...` matches any lines. `<!-- not run -->` above a block skips
it, and `<!-- needs spark -->` defines `spark` for it.
"""

import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from coarsenrank import cli

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r"^(?:<!-- ([^\n]+) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL_COMMAND = re.compile(r"^coarsenrank .*", re.MULTILINE)
CONSOLE_COMMAND = re.compile(r"^\$ (coarsenrank .*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


class Example(NamedTuple):
    """One Python block or one `coarsenrank` command."""

    code: str
    is_python: bool
    needs_spark: bool
    expected_output: str = ""


def parse_examples(markdown):
    """Yield the runnable examples in order."""
    for directive, language, code in CODE_BLOCK.findall(markdown):
        if directive == "not run":
            continue
        needs_spark, commands = directive == "needs spark", code.replace("\\\n", "")
        if language == "python":
            yield Example(code, True, needs_spark)
        elif language == "console":
            for command, output in CONSOLE_COMMAND.findall(commands):
                yield Example(command, False, needs_spark, output)
        elif language in ("sh", "bash"):
            for command in SHELL_COMMAND.findall(commands):
                yield Example(command, False, needs_spark)


def build_page_cases():
    """Yield a case per page that has examples without Spark, and one if it has any with Spark."""
    for page in PAGES:
        examples = list(parse_examples(page.read_text(encoding="utf-8")))
        if local_examples := [example for example in examples if not example.needs_spark]:
            yield pytest.param(page, local_examples, id=page.name)
        if local_examples != examples:
            yield pytest.param(page, examples, id=f"{page.name}-spark", marks=pytest.mark.spark)


def assert_command_output(example, capsys):
    capsys.readouterr()
    try:
        cli.main(shlex.split(example.code, comments=True)[1:])
    except SystemExit as error:
        if error.code:
            pytest.fail(f"`{example.code}` exited with {error.code}: {capsys.readouterr().err}")
    output = "".join(capsys.readouterr())
    for expected in re.split(r"^\s*\.\.\.\n", example.expected_output, flags=re.MULTILINE):
        assert expected.strip() in output, f"`{example.code}` prints:\n{output}"


@pytest.mark.parametrize(("page", "examples"), list(build_page_cases()))
def test_examples_run(page, examples, request, tmp_path, monkeypatch, capsys):
    assert examples, f"{page.name} has no runnable example"
    namespace = {}
    if any(example.needs_spark for example in examples):
        namespace["spark"] = request.getfixturevalue("spark")
    for directory in ("examples", "conf"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for example in examples:
        if example.is_python:
            exec(compile(example.code, page.name, "exec"), namespace)
        else:
            assert_command_output(example, capsys)


def test_readme_and_manual_have_runnable_examples():
    # pytest skips a test that has no cases, so a broken parser would otherwise go unnoticed.
    pages = {case.values[0] for case in build_page_cases()}
    assert README in pages
    assert pages - {README}


def test_only_runnable_code_is_parsed_as_examples():
    markdown = (
        "```sh\nmake demo\n```\n"
        "<!-- not run -->\n```python\nskipped()\n```\n"
        "```sh\ncd data\ncoarsenrank fit \\\nvotes.csv\n```\n"
        "```console\n$ ls\nvotes.csv\n$ coarsenrank --version\n1.0\n```\n"
        "<!-- needs spark -->\n```python\nspark.range(1)\n```\n"
    )
    assert list(parse_examples(markdown)) == [
        Example("coarsenrank fit votes.csv", is_python=False, needs_spark=False),
        Example(
            "coarsenrank --version", is_python=False, needs_spark=False, expected_output="1.0\n"
        ),
        Example("spark.range(1)\n", is_python=True, needs_spark=True),
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_help_examples_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    lines = re.findall(rf"^  coarsenrank ({command} .*)", capsys.readouterr().out, re.MULTILINE)
    assert lines
    for line in lines:
        cli.build_parser(command).parse_args(shlex.split(line))
