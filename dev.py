"""Set up a virtual environment in .venv and run skitter in it. Needs only Python 3.11 or later.

python dev.py demo [URL]         crawl URL, or the offline example site, into out/
python dev.py test [ARGS...]     run the tests, passing ARGS to pytest
python dev.py lint               check style, formatting, types and the order of imports
python dev.py bench [ARGS...]    run the benchmarks (see docs/benchmarks.md)
python dev.py pin [--upgrade]    bring constraints.txt in line with pyproject.toml
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
# The example site keeps its port, so that a second demo is a re-crawl of the same site.
DEMO_PORT = 8737


def run(program, *args):
    """Run one of the environment's programs in the project's folder, and leave if it fails."""
    status = subprocess.call([PROGRAMS / program, *args], cwd=ROOT)
    if status:
        sys.exit(status)


def group(name):
    """A dependency group's requirements, which pip before 25.1 cannot look up itself."""
    import tomllib

    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["dependency-groups"][name]


def install(*requirements):
    """Install into .venv, unless the same was installed from the same project files before."""
    sources = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    stamp = VENV / f"installed-{hashlib.sha256(repr((sources, requirements)).encode()).hexdigest()}"
    if stamp.exists():
        return
    print(f"Installing into {VENV} ...", file=sys.stderr)
    has_pip = any(PROGRAMS.glob("pip*"))
    if not has_pip and subprocess.call([sys.executable, "-m", "venv", VENV]):
        sys.exit("Could not make a virtual environment.")
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run("python", *pip, "--constraint", "constraints.txt", *requirements)
    stamp.touch()


def demo(*args):
    install("--editable", ".")
    if args:
        run("skitter", "crawl", "-o", "out", *args)
        return
    from examples.demo_site import serve

    with serve(DEMO_PORT) as origin:
        run("skitter", "crawl", "-o", "out", f"{origin}/guide/")


def test(*args):
    install("--editable", ".[all]", *group("test"))
    run("python", "-m", "pytest", "-n", "2", *args)


def lint():
    install("--editable", ".[all]", *group("test"), *group("lint"))
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    # Only Linux is tested, so this is what finds a call that another system lacks.
    for system in ("linux", "darwin", "win32"):
        run("mypy", "--strict", f"--platform={system}", f"--cache-dir=.mypy_cache/{system}", "src")
    run("lint-imports")


def bench(*args):
    install("--editable", ".[all]")
    run("python", "-m", "bench", *args)


def pin(*args):
    """Resolve for every supported Python and system at once, so that the pins hold on each."""
    install("uv")
    run(
        *("uv", "pip", "compile", "pyproject.toml", "--all-extras", "--group=test", "--group=lint"),
        *("--universal", "--python-version=3.11", "--no-annotate", "--quiet", *args),
        *("--custom-compile-command=python dev.py pin", "--output-file=constraints.txt"),
    )


def main(name="", *args):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"skitter needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    command = {each.__name__: each for each in (demo, test, lint, bench, pin)}.get(name)
    if command is None or (args and command is lint):
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    try:
        command(*args)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(*sys.argv[1:])
