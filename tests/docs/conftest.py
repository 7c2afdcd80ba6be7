from tests.support.user import connected, isolated_environment  # noqa: F401
