"""A problem as bytes, for a machine that has none of its files."""

import io
import pickle
import tarfile
from dataclasses import replace
from pathlib import Path

from abcboard_core.problem import Problem


def pack_problem(problem: Problem) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as archive:
        for index, source in enumerate(problem.models):
            archive.add(source.directory, str(index))
    return pickle.dumps((problem, content.getvalue()))


def unpack_problem(bundle: bytes, output_directory: Path) -> Problem:
    """`bundle` comes from a run process, over the cluster's authenticated connection."""
    parts: tuple[Problem, bytes] = pickle.loads(bundle)
    problem, content = parts
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(output_directory, filter="data")
    models = tuple(
        replace(source, directory=output_directory / str(index))
        for index, source in enumerate(problem.models)
    )
    return replace(problem, models=models)
