"""What Pylearn2's configs had and today's do without: variables about the file itself, and ``{name}`` holes."""

import os
import re
from collections.abc import Iterator, Mapping

from learnkit.config.problems import Problem
from learnkit.config.source import Edit, Place, Source
from learnkit.config.variables import UNFILLED

_BRACES = re.compile(r"\{\{|\}\}|\{(?P<name>\w+)\}")


def describe_train_file(path: str | os.PathLike[str]) -> dict[str, str]:
    folder, name = os.path.split(path)
    return {
        "PYLEARN2_TRAIN_FILE_FULL_STEM": os.path.splitext(path)[0],
        "PYLEARN2_TRAIN_FILE_NAME": os.path.splitext(path)[0],  # What that was called until 2014.
        "PYLEARN2_TRAIN_DIR": os.path.join(folder, ""),
        "PYLEARN2_TRAIN_BASE_NAME": name,
        "PYLEARN2_TRAIN_FILE_STEM": os.path.splitext(name)[0],
    }


def describe_phase(number: int) -> dict[str, str]:
    return {"PYLEARN2_TRAIN_PHASE": f"phase{number}"}


def fill_braces(
    source: Source, variables: Mapping[str, str], is_doubled: bool, problems: list[Problem]
) -> Iterator[Edit]:
    """Fill ``{name}``. That is YAML too, so unless the other braces are doubled it takes a variable to make a hole."""
    for hole in _BRACES.finditer(source.text):
        name = hole["name"]
        if name in variables and (is_doubled or f"${hole[0]}" not in source.text):
            yield Edit(*hole.span(), variables[name])
        elif is_doubled and source.find_opener(hole.start()) != "#":
            if name:
                problems.append(Problem.at(Place(source, hole.start()), f"Fill {hole[0]} with --var {name}=VALUE."))
            yield Edit(*hole.span(), UNFILLED if name else hole[0][0])
