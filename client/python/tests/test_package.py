"""The package as a user gets it: installed, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

import pytest
from support import PACKAGE, REPOSITORY, environment

from soe.testing import Node

EXAMPLE = PACKAGE / "examples/hello.py"


def run(*command: object, **options: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(command: str, *arguments: object) -> None:
    """Runs pip without a registry. The dependencies and the build backend are already here."""
    run(sys.executable, "-m", "pip", command, "--no-index", "--no-deps", "--no-build-isolation",
        *arguments)  # fmt: skip


def build_wheel(folder: Path) -> str:
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=PACKAGE)
    return str(next(folder.glob("*.whl")))


def commit_to_git(folder: Path) -> str:
    """Commits the working tree's package, so that the test covers uncommitted changes too."""
    ignore = shutil.ignore_patterns(".venv", ".*_cache", "__pycache__")
    shutil.copytree(PACKAGE, folder / "client/python", ignore=ignore)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "test")):
        run("git", "-C", folder, *identity, *command, env={"PATH": os.environ["PATH"]})
    return f"git+{folder.as_uri()}#subdirectory=client/python"


@pytest.mark.parametrize("make_source", [build_wheel, commit_to_git])
def test_an_installed_package_runs_the_first_example(
    soe_node: Node, tmp_path: Path, make_source: Callable[[Path], str]
) -> None:
    site = tmp_path / "site"
    pip("install", "--no-compile", "--target", site, make_source(tmp_path / "source"))
    assert (site / "soe/py.typed").exists()
    shutil.copy(EXAMPLE, tmp_path)
    # With -S, Python reads no .pth file, so it cannot find the checkout's editable install.
    path = os.pathsep.join([str(site), sysconfig.get_path("platlib")])
    variables = environment(soe_node.config("demo")) | {"PYTHONPATH": path}
    output = run(sys.executable, "-S", "hello.py", cwd=tmp_path, env=variables)
    assert output == "Receipt(charged=250, payer='demo')\n"


def manual_examples() -> list[str]:
    page = (REPOSITORY / "docs/reference/python.md").read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


def test_the_manual_starts_with_the_example() -> None:
    assert manual_examples()[0].split() == EXAMPLE.read_text().split()


def test_the_fixture_runs_the_manuals_test(pytester: pytest.Pytester) -> None:
    declarations = EXAMPLE.read_text().partition("config = ")[0]
    pytester.makepyfile(declarations + next(e for e in manual_examples() if "soe_node" in e))
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


def test_the_fixture_says_how_to_get_the_program(
    pytester: pytest.Pytester, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("SOE_BIN", raising=False)
    monkeypatch.setenv("PATH", str(pytester.path))
    pytester.makepyfile("def test_node(soe_node): assert soe_node.seeds")
    pytester.runpytest_inprocess().stdout.fnmatch_lines(["*not on the PATH*set SOE_BIN*"])
