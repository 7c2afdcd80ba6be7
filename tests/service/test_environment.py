"""What abcboard requires of its file system, its cgroup and the installed libraries."""

import os
import shlex
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import abcboard
from abcboard_core.store.data_directory import DataDirectory
from tests.support.mounts import needs_mounts, wrap_with_mounts
from tests.support.user import execute

SOURCE_ROOT = Path(abcboard.__file__).parents[2]
BROKEN_FLOCKS = {
    "unsupported": "def flock(*_): raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))",
    "not exclusive": "def flock(*_): pass",
}


def get_requirement(name: str) -> Requirement:
    project = tomllib.loads((SOURCE_ROOT / "pyproject.toml").read_text())["project"]
    requirements = {
        requirement.name: requirement for requirement in map(Requirement, project["dependencies"])
    }
    return requirements.get(name, Requirement(name))


@pytest.mark.extended
@pytest.mark.parametrize("definition", BROKEN_FLOCKS.values(), ids=BROKEN_FLOCKS)
@pytest.mark.parametrize("is_new", [True, False])
def test_data_directory_without_flock_is_rejected(tmp_path, definition, is_new):
    if not is_new:
        DataDirectory.open(tmp_path / "data")
        (tmp_path / "data/server.lock").touch()
    script = f"import errno, fcntl, os, sys\n{definition}\nfcntl.flock = flock\n"
    script += "from abcboard.cli import app\napp(sys.argv[1:])"
    for arguments, exit_code in ((["serve", "--port", 0, "--no-worker"], 1), (["list"], 2)):
        arguments += ["--data", tmp_path / "data"]
        process = execute(sys.executable, "-c", script, *arguments, code=exit_code, timeout=20)
        assert "flock does not work" in process.stderr


@needs_mounts
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs more cores than the quota")
def test_default_core_count_respects_cgroup_quota(tmp_path):
    controller = tmp_path / "cpu,cpuacct"
    controller.mkdir()
    for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
        (controller / name).write_text("100000\n")
    script = (
        "from abcboard.cli.worker import build_worker_command\n"
        "print(build_worker_command('data', None, '', attached=False)[-3])"
    )
    prefix = wrap_with_mounts(["--bind", tmp_path, "/sys/fs/cgroup"])
    assert execute(*prefix, sys.executable, "-c", script).stdout == "1\n"


def test_redis_bound_is_at_least_that_of_kombu():
    (kombu_requirement,) = [r for r in map(Requirement, requires("kombu")) if r.name == "redis"]
    (minimum,) = [s.version for s in get_requirement("redis").specifier if s.operator == ">="]
    assert minimum in kombu_requirement.specifier


def test_install_excludes_gitpython_that_breaks_pyabc():
    specifier = get_requirement("gitpython").specifier
    assert list(specifier.filter(["3.2.1", "3.3.0"])) == ["3.2.1"]


def test_every_pip_install_in_dockerfile_has_constraints():
    lines = (SOURCE_ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    installs = [shlex.split(line) for line in lines if "pip install" in line]
    constraints = [words[words.index("--constraint") + 1] for words in installs]
    assert constraints == ["/src/constraints.txt"] * 2
