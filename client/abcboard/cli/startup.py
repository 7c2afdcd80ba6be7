"""The command's only dependence on a library's internals, which saves about 0.1 s per call."""

import sys


def disable_httpx_cli() -> None:
    """Prevent `import httpx` from loading its own command and Rich, which doubles its import time.

    A None entry makes the import raise ImportError, which httpx treats as a missing optional extra.
    """
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
