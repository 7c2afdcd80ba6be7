"""Mounts in a private namespace, visible only to one command and its children."""

import shlex
import subprocess

import pytest


def wrap_with_mounts(*mounts):
    """Return a command prefix that applies `mounts`, each a list of arguments for `mount`."""
    steps = [shlex.join(["mount", *map(str, arguments)]) for arguments in mounts]
    return ["unshare", "-rm", "sh", "-c", " && ".join([*steps, 'exec "$@"']), "-"]


needs_mounts = pytest.mark.skipif(
    subprocess.call("unshare -rm true", shell=True, stderr=subprocess.DEVNULL) != 0,
    reason="needs a mount namespace",
)
