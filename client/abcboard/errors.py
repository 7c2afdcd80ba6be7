"""Client-side errors. Requests that the server rejects raise the errors of `abcboard_core`."""

from abcboard_core.errors import AbcboardError, InputError
from abcboard_core.limits import check_size


class ServerError(AbcboardError):
    """The server cannot be reached or started, rejects the token, or has failed."""


def check_field_size(field: str, description: str, size: int, max_size: int) -> None:
    """Raise InputError for the spec's `field` if `size` exceeds `max_size`, both in bytes."""
    try:
        check_size(description, size, max_size)
    except InputError as error:
        raise InputError(error.message, field=field) from None
