"""Text as sequences of characters, each with the next one as its target."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from learnkit._support.arguments import Count, checked
from learnkit._support.text import decode_blocks
from learnkit.datasets.base import Dataset
from learnkit.datasets.derived import find_core, join_sources
from learnkit.datasets.sequences import SequenceDataset
from learnkit.engine import Seed
from learnkit.errors import InputError
from learnkit.spaces import DataSpecs, IndexSpace

_SETS = ("train", "valid", "test")


class Vocabulary:
    """The characters that a text model knows, each with its position as its label.

    A :class:`TextDataset` makes one, and a model that is trained on it keeps it as ``model.recipe``.

    Args:
        characters: A string that has each character once.
        unknown: The one among them that stands for all other characters. By default those are an error.
        context: How many characters the model saw at a time in training. Prediction cuts a text into pieces of that
            length, and by default leaves it whole.

    Example:
        >>> from learnkit.datasets import Vocabulary
        >>> vocabulary = Vocabulary("abc?", unknown="?")
        >>> vocabulary.encode("cab!").tolist(), vocabulary.decode([2, 0, 1, 3])
        ([2, 0, 1, 3], 'cab?')
    """

    @checked
    def __init__(self, characters: str, unknown: str | None = None, context: int | None = None) -> None:
        if not isinstance(characters, str) or not 0 < len(characters) == len(set(characters)):
            raise InputError(f"A vocabulary is a string with each character once, not {characters!r:.60}.")
        if unknown is not None and unknown not in set(characters):
            raise InputError(f"`unknown` must be one character of the vocabulary, but it is {unknown!r}.")
        self.characters = characters
        self.unknown = unknown
        self.context = context

    def __len__(self) -> int:
        return len(self.characters)

    def encode(self, text: str) -> np.ndarray:
        """Return the label of each character of ``text``, as an array of shape (len(text),)."""
        table = dict(zip(self.characters, range(len(self)), strict=True))
        others = set(text) - table.keys()
        if self.unknown:
            table |= dict.fromkeys(others, table[self.unknown])
        elif others:
            first = min(map(text.index, others))
            line = text.count("\n", 0, first) + 1
            raise InputError(f"The character {text[first]!r}, on line {line}, is not in the vocabulary.")
        return np.fromiter(map(table.__getitem__, text), np.int32, len(text))

    def decode(self, labels: Iterable[int]) -> str:
        """Return the text whose characters have these ``labels``."""
        return "".join(self.characters[label] for label in labels)

    def __repr__(self) -> str:
        return f"Vocabulary({self.characters!r})"


class TextDataset(SequenceDataset):
    """A dataset for predicting the next character of a text.

    The ``features`` are pieces of the text, and the ``targets`` are the same pieces moved on by one character. Each
    comes as a pair ``(labels, mask)``, of shapes (time, examples, 1) and (time, examples).

    Args:
        path: A text file.
        text: The text itself, in place of a file.
        which_set: The part of the text to take; by default, all of it.
        split: The shares of ``train``, ``valid`` and ``test``, which follow one another in the text.
        sequence_length: The number of characters in an example.
        vocabulary: The characters to know, as a string or a :class:`Vocabulary`; by default, all those of the whole
            text. A monitoring set takes that of the training set.
        unknown: A character that stands for all those outside the vocabulary. By default they are an error.
        batch_first: Give plain integers of shape (examples, time), with no mask, as PyTorch's language models take
            them. The end of the text, which does not fill a piece, is left out.

    Example:
        >>> from learnkit.datasets import TextDataset
        >>> dataset = TextDataset(text="hello world", sequence_length=5)
        >>> (inputs, _), (targets, _) = next(dataset.iterator(batch_size=1))
        >>> dataset.vocabulary.decode(inputs.flatten()), dataset.vocabulary.decode(targets.flatten())
        ('hello', 'ello ')
    """

    batch_first = False
    _text: str
    _vocabulary: Vocabulary
    _is_fitted: bool

    @checked
    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        text: str | None = None,
        which_set: Literal["train", "valid", "test"] | None = None,
        split: Sequence[float] = (0.9, 0.05, 0.05),
        sequence_length: Count = 100,
        streams: Count | None = None,
        vocabulary: str | Vocabulary | None = None,
        unknown: str | None = None,
        encoding: str | None = None,
        rng: Seed | None = None,
        batch_first: bool = False,
    ) -> None:
        self.batch_first = batch_first
        self.sequence_length = sequence_length
        if path is not None and text is None:
            text = read_text_file(Path(path).expanduser(), encoding, self)
        elif path is not None or not isinstance(text, str):
            raise InputError("TextDataset needs either the `path` of a file or a string as `text`.", self)
        self._text = text if which_set is None else self._take_part(text, which_set, split)
        if len(self._text) < (fewest := sequence_length + 1 if batch_first else 2):
            message = f"The {which_set or 'whole'} text needs {fewest} characters, but has {len(self._text)}."
            raise InputError(message, self)
        if batch_first:
            self._text = self._text[: (len(self._text) - 1) // sequence_length * sequence_length + 1]
        self._is_fitted = vocabulary is None
        if isinstance(vocabulary, Vocabulary):
            unknown = unknown or vocabulary.unknown
            vocabulary = vocabulary.characters
        try:
            characters = "".join(sorted({*text, *(unknown or "")})) if vocabulary is None else vocabulary
            self._vocabulary = Vocabulary(characters, unknown, sequence_length)
        except InputError as error:
            raise InputError(str(error), self, "unknown" if vocabulary is None else "vocabulary") from None
        sequences, labels = self._encode()
        super().__init__(sequences, None, labels, sequence_length, streams, rng=rng)

    @property
    def vocabulary(self) -> Vocabulary:
        """The characters that it knows, and their labels."""
        return self._vocabulary

    def get_data_specs(self) -> DataSpecs:
        if not self.batch_first:
            return super().get_data_specs()
        space = IndexSpace(len(self._vocabulary), self.sequence_length or 1)
        return join_sources({name: space if name in self._ragged else own for name, own in self._spaces.items()})

    def get(self, sources: Sequence[str], indices: np.ndarray) -> Sequence[Any]:
        batches = zip(sources, super().get(sources, indices), strict=True)
        return [it[..., 0].T.copy() if self.batch_first and name in self._ragged else it for name, it in batches]

    def get_recipe(self) -> Vocabulary:
        return self._vocabulary

    def follow(self, training_set: Dataset) -> None:
        """As a monitoring set, give the characters the labels that they have in the training set."""
        self._use_vocabulary(find_core(training_set).get_recipe())
        super().follow(training_set)

    def take_recipe(self, recipe: Any, extend: bool = False) -> None:
        if self._is_fitted:
            self._use_vocabulary(recipe)

    def _use_vocabulary(self, recipe: Any) -> None:
        if isinstance(recipe, Vocabulary) and recipe.characters != self._vocabulary.characters:
            self._vocabulary = Vocabulary(recipe.characters, recipe.unknown, self.sequence_length)
            sequences, labels = self._encode()
            self._store(sequences, {}, labels)

    def _encode(self) -> tuple[dict[str, list[np.ndarray]], dict[str, int]]:
        try:
            labels = self._vocabulary.encode(self._text)
        except InputError as error:
            advice = "Give the training set an `unknown` character, or a `vocabulary` with this one."
            raise InputError(f"{error} {advice}", self) from None
        sequences = {"features": [labels[:-1]], "targets": [labels[1:]]}
        return sequences, dict.fromkeys(sequences, len(self._vocabulary))

    def _take_part(self, text: str, which_set: str, split: Sequence[float]) -> str:
        if np.shape(split) != (3,) or min(split) < 0 or not np.isclose(sum(split), 1):
            raise InputError(f"split is three shares that add up to 1, not {split!r}.", self, "split")
        bounds = np.round(np.cumsum([0, *split]) * len(text)).astype(int)
        index = _SETS.index(which_set)
        return text[bounds[index] : bounds[index + 1]]


def read_text_file(path: Path, encoding: str | None, culprit: object = None) -> str:
    """The whole text of a file, which may be a pipe. An error points at ``culprit``."""
    try:
        return "".join(decode_blocks(io.BytesIO(path.read_bytes()), path, encoding))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", culprit, "path") from None
    except InputError as error:
        raise InputError(str(error), culprit, error.argument or "path") from None


def python_reference() -> str:
    """Return Python's language reference, as real text for a :class:`TextDataset` that needs no download.

    It is what Python's own ``help`` shows. It is the Python Software Foundation's, and differs a little between
    versions. Its topics overlap, so each paragraph is kept only once, lest the held-out part repeat the training part.
    """
    from pydoc_data.topics import topics

    paragraphs = (paragraph for _, topic in sorted(topics.items()) for paragraph in topic.split("\n\n"))
    return "\n".join(dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.strip()))
