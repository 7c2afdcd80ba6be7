"""The TOML entry file of a simulator that is a command."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, field_validator, model_validator

from abcboard_core.errors import InputError
from abcboard_core.spec.base import SpecModel

COMMAND_FILE = "command.toml"
PLACEHOLDER = re.compile(r"\{([^\W\d][\w.]*)\}")


class CommandSettings(SpecModel):
    command: str = Field(max_length=10_000)
    """The program and its arguments, quoted as in a shell. No shell runs it."""
    persistent: bool = False
    """Whether one process answers many simulations, through its standard input and output."""
    build: str | None = Field(None, max_length=10_000)
    """A command that runs once before the simulations, such as a compiler."""
    output: str | None = None
    """The file that a simulation writes in its directory. By default, standard output is read."""
    functions: str | None = None
    """A Python file with optional functions, such as summary and constraint."""
    parameters: list[str] = []
    """The names to suggest for the priors."""

    @field_validator("command", "build")
    @classmethod
    def _validate_words(cls, text: str | None) -> str | None:
        if text is None:
            return None
        if not (words := shlex.split(text)):
            raise ValueError("it must name a program")
        if operators := {"|", "||", "&&", ";", ">", ">>", "<"}.intersection(words):
            raise ValueError(f"no shell runs it, so {min(operators)} has no effect. Use a script")
        return text

    @field_validator("output", "functions")
    @classmethod
    def _validate_path(cls, path: str | None) -> str | None:
        if path is not None and (Path(path).is_absolute() or ".." in Path(path).parts or not path):
            raise ValueError(f"it must be a relative path without '..', but is {path!r}")
        return path

    @model_validator(mode="after")
    def _validate_mode(self) -> Self:
        if self.persistent and self.placeholders:
            raise ValueError("a persistent command reads its parameters, and has no {placeholders}")
        return self

    @property
    def placeholders(self) -> list[str]:
        return list(dict.fromkeys(PLACEHOLDER.findall(self.command)))


def parse_command_settings(fields: dict[str, object]) -> CommandSettings:
    """Raises InputError, which names the invalid field."""
    try:
        return CommandSettings.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = str(first["loc"][0]) if first["loc"] else "command"
        raise InputError(f"{first['msg'].removeprefix('Value error, ')}.", field=field) from None


def read_command_settings(path: Path) -> CommandSettings:
    try:
        return parse_command_settings(tomllib.loads(path.read_text("utf-8-sig")))
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{path.name}: {error}") from None
