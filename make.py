"""Set up .venv, and build or test the book, on any system: python make.py book

This needs only the standard library. The Makefile calls it for the targets of the same names.
"""

import argparse
import ast
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
CHAPTERS = sorted(f"notebooks/{path.name}" for path in ROOT.glob("notebooks/*.ipynb"))
# The chapters whose values are the first to move when a processor rounds differently.
SENSITIVE = ["notebooks/03_relu_measure_zero.ipynb", "notebooks/22_your_own_model.ipynb"]
# nbval needs all of a notebook's cells on one worker.
NBVAL = ["--dist", "loadscope", "--nbval-lax", "--nbval-current-env"]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
LARGE = (
    "torch._dynamo, numba, scipy.stats, seaborn, ipykernel.kernelapp, nbclient, jupytext, pytest"
)


def run(tool, *arguments, **variables):
    print(tool, *arguments, flush=True)
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # uv leaves each module to be compiled on first use
    if code := subprocess.call([BIN / tool, *arguments], cwd=ROOT, env=os.environ | variables):
        sys.exit(code)


def pytest(*arguments, **variables):
    workers = ["-n", "auto", "--maxprocesses", "8", "--durations", "10"]
    run("pytest", *workers, *arguments, **ONE_THREAD, **variables)


def uv_settings(pip_config):
    """Turn what `pip config list` prints into uv's variables, so that a mirror serves both."""
    listed = dict(line.split("=", 1) for line in pip_config.splitlines())
    settings = {"UV_INDEX_STRATEGY": "unsafe-best-match"}  # pip's rule for several indexes
    for section in ("global", "install", ":env:"):  # the last one counts
        for option, variable, separator in [
            ("index-url", "UV_INDEX_URL", " "),
            ("extra-index-url", "UV_EXTRA_INDEX_URL", " "),
            ("find-links", "UV_FIND_LINKS", ","),
            ("trusted-host", "UV_INSECURE_HOST", " "),
            ("proxy", "ALL_PROXY", " "),
            ("cert", "SSL_CERT_FILE", " "),
        ]:
            if value := ast.literal_eval(listed.get(f"{section}.{option}", "''")):
                settings[variable] = separator.join(value.split())
    return {name: value for name, value in settings.items() if name not in os.environ}


def install(extra="test"):
    """Set up .venv, with the tested versions; name `lab` or `bench` to add that extra."""
    marker = VENV / (".installed" if extra == "test" else f".{extra}")
    changed = max((ROOT / name).stat().st_mtime for name in ("pyproject.toml", "constraints.txt"))
    if marker.exists() and marker.stat().st_mtime >= changed:
        return
    if not (VENV / "pyvenv.cfg").exists() or not list(BIN.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pinned = ["--constraint", "constraints.txt"]
    run("pip", "install", "--quiet", *pinned, "uv")
    settings = uv_settings(subprocess.check_output([BIN / "pip", "config", "list"], text=True))
    run("uv", "pip", "install", "--python", VENV, *pinned, "--editable", f".[{extra}]", **settings)
    if sys.dont_write_bytecode:  # then a command that is run by hand would compile these each time
        run("python", "-c", f"import {LARGE}; numba.njit(lambda: 0)()")
    marker.touch()


def book(*options):
    """Write the site to _build/html, executing what changed."""
    run("genbounds", "book", "--out", "_build/html", *options)


def check(*options):
    """Run the quick tests."""
    run("ruff", "check", ".")
    run("lint-imports")
    quick = ["-m", "not slow", "--hypothesis-profile", "quick", "--failed-first"]
    pytest(*quick, *options, "src", "tests")


def lint():
    """Check the style, the types and the layers."""
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy")
    run("lint-imports")


def nbval(*notebooks):
    """Validate the notebooks that are named, or else every chapter."""
    pytest(*NBVAL, *(notebooks or CHAPTERS))


def chapters():
    """Run nbval on all but the sensitive chapters, and keep their outputs for the next build."""
    pytest(*NBVAL, "-p", "keep_chapters", *(name for name in CHAPTERS if name not in SENSITIVE))


def suite():
    """Run all the tests, the slow ones too."""
    pytest("--dist", "worksteal", "src", "tests")


def sensitive():
    """Run nbval on the sensitive chapters, with torch's kernels for the oldest processors."""
    pytest(*NBVAL, "--maxprocesses", "2", *SENSITIVE, ATEN_CPU_CAPABILITY="default")


def test():
    """Run everything that CI checks: lint, chapters, sensitive and suite."""
    lint()
    chapters()
    sensitive()
    suite()


def main():
    every = install, book, test, check, nbval, lint, chapters, sensitive, suite
    tasks = {task.__name__: task for task in every}
    parser = argparse.ArgumentParser(
        description="\n".join(f"{name:10} {task.__doc__}" for name, task in tasks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, help="passed on by book, check and nbval"
    )
    given = parser.parse_args()
    if given.options and given.task not in ("book", "check", "nbval", "install"):
        parser.error(f"{given.task} takes no options")
    if given.task == "install" and given.options not in ([], ["lab"], ["bench"]):
        parser.error("install takes lab or bench, or nothing")
    if sys.version_info < (3, 11):  # noqa: UP036, since any Python may run this file
        parser.error("genbounds needs Python 3.11 or later, as in: python3.11 make.py book")
    install()
    tasks[given.task](*given.options)


if __name__ == "__main__":
    main()
