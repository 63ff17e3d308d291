"""mypy and pyright accept correct use and the examples, and reject each deliberate mistake."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.conftest import ROOT, missing

HERE = Path(__file__).parent
MISTAKES = HERE / "mistakes.py"
EXAMPLES = [path for path in ROOT.glob("examples/*.py") if path.name != "demo_site.py"]
FILES = [MISTAKES, HERE / "correct.py", HERE / "tour.py", *EXAMPLES]


def output_of(checker, *options):
    if find_spec(checker) is None:
        missing(f"{checker} is not installed")
    command = [sys.executable, "-m", checker, *options, *FILES]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=ROOT)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


def mypy_errors():
    # As for a user, errors inside imported modules do not count.
    options = ("--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/users")
    return {
        (Path(found["file"]).name, found["line"]): found["message"]
        for found in map(json.loads, output_of("mypy", *options, "--output=json").splitlines())
        if found["severity"] == "error"
    }


def pyright_errors():
    # With --outputjson, pyright's launcher does not go online to look for a newer version.
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))
    return {
        (Path(found["file"]).name, found["range"]["start"]["line"] + 1): found["message"]
        for found in report["generalDiagnostics"]
    }


@pytest.mark.timeout(300)
@pytest.mark.parametrize("check", [mypy_errors, pyright_errors])
def test_the_marked_lines_and_no_others_are_rejected(check):
    marked = {
        (MISTAKES.name, number): line.strip()
        for number, line in enumerate(MISTAKES.read_text("utf-8").splitlines(), 1)
        if "# wrong:" in line
    }
    errors = check()
    assert {place: line for place, line in marked.items() if place not in errors} == {}
    assert {place: error for place, error in errors.items() if place not in marked} == {}
