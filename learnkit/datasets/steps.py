"""Take recipes apart, and compare them. A recipe is an *encoding* of a table or a text, if any, and then *steps*."""

import copy
from collections.abc import Sequence
from typing import Any

from learnkit._support.classes import is_ours
from learnkit._support.signatures import read_signature
from learnkit.datasets.recipes import Pipeline, Preprocessor, UnrecordedPreprocessor, chain_recipes, take_fingerprint
from learnkit.datasets.tables.recipe import TableRecipe
from learnkit.datasets.text import Vocabulary
from learnkit.errors import InputError
from learnkit.storage.pickler import pack


def take_apart(recipe: Any) -> tuple[TableRecipe | Vocabulary | None, list[Any]]:
    """The encoding of a ``recipe``, and its steps as a flat list."""
    if isinstance(recipe, TableRecipe):
        return recipe, take_apart(recipe.preprocessor)[1]
    if isinstance(recipe, Vocabulary | None):
        return recipe, []
    if type(recipe) is Pipeline:
        return None, [step for item in recipe.items for step in take_apart(item)[1]]
    return None, [recipe]


def with_steps(recipe: Any, steps: Sequence[Any]) -> Any:
    """``recipe`` with these ``steps`` in place of its own."""
    if not isinstance(recipe, TableRecipe):
        return recipe if isinstance(recipe, Vocabulary) and not steps else chain_recipes(*steps)
    recipe = copy.copy(recipe)
    recipe.preprocessor = chain_recipes(*steps)
    return recipe


def add_step(recipe: Any, step: Preprocessor) -> Any:
    return with_steps(recipe, [*take_apart(recipe)[1], step])


def drop_step(recipe: Any, kind: type) -> Any:
    """``recipe`` without its last step, if that is of this ``kind``."""
    steps = take_apart(recipe)[1]
    return with_steps(recipe, steps[:-1]) if steps and isinstance(steps[-1], kind) else recipe


def make_storable(recipe: Any) -> Any:
    """``recipe``, with a stand-in for each step that a model file cannot hold."""
    steps = take_apart(recipe)[1]
    kept = list(map(_make_storable, steps))
    return recipe if all(a is b for a, b in zip(steps, kept, strict=True)) else with_steps(recipe, kept)


def describe(recipe: Any) -> list[str]:
    """Texts that are equal for recipes that do the same."""
    encoding, steps = take_apart(recipe)
    return [describe_encoding(encoding), *map(_describe_step, steps)]


def describe_encoding(encoding: Any) -> str:
    if isinstance(encoding, TableRecipe):
        return take_fingerprint([encoding.features, encoding.target, *encoding.further_targets, *encoding.media])
    return "" if encoding is None else encoding.characters


def can_repeat(steps: Sequence[Any]) -> bool:
    return all(isinstance(step, Preprocessor) and step._can_repeat() for step in steps)


def do_the_same(steps: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(steps) == len(others) and all(map(_does_the_same, steps, others))


def could_become(steps: Sequence[Any], others: Sequence[Any], extend: bool) -> bool:
    """Whether the ``others`` differ only in what they have learnt, or if they may ``extend`` these, in going on."""
    own, theirs = ([_list_settings(step) for step in each] for each in (steps, others))
    return own == (theirs[: len(own)] if extend else theirs)


def name_steps(steps: Sequence[Any]) -> str:
    return ", ".join(map(_name, steps)) or "nothing"


def _does_the_same(step: Any, other: Any) -> bool:
    step, other = map(_unwrap, (step, other))
    if isinstance(step, UnrecordedPreprocessor) or isinstance(other, UnrecordedPreprocessor):
        fits = {getattr(each, "_learnt", None) for each in (step, other)} - {None}
        return _name(step) == _name(other) and len(fits) < 2
    return step is other or _describe_step(step) == _describe_step(other)


def _describe_step(step: Any) -> str:
    return _unwrap(step)._describe() if isinstance(step, Preprocessor) else take_fingerprint(step)


def _list_settings(step: Any) -> tuple[str, str]:
    step = _unwrap(step)
    names = read_signature(type(step).__init__).parameters.keys() - {"pad"}  # It does not move a central window.
    return _name(step), take_fingerprint({name: vars(step)[name] for name in sorted(names & vars(step).keys())})


def _name(step: Any) -> str:
    return str(step.name if is_ours(type(step)) and hasattr(step, "name") else type(step).__name__)


def _unwrap(step: Any) -> Any:
    return step._step if isinstance(step, UnrecordedPreprocessor) and step._step is not None else step


def _make_storable(step: Any) -> Any:
    try:
        if not is_ours(type(step)):
            pack(step)
    except InputError:
        stand_in = UnrecordedPreprocessor(type(step).__name__)
        stand_in._step = step
        return stand_in
    return step
