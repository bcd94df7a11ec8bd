"""What a diagnosis says."""

import dataclasses
import shlex
from typing import Literal

from learnkit._support.arguments import checked

Kind = Literal[
    "diverged",
    "rate_too_high",
    "rate_too_low",
    "exploding_weights",
    "vanishing_weights",
    "dead_units",
    "saturated_units",
    "overfitting",
]


@checked
@dataclasses.dataclass(frozen=True)
class Remedy:
    """One thing to try.

    Attributes:
        advice: What to do, as a sentence.
        overrides: The same as arguments of ``--set``, where the config has a place for it.
    """

    advice: str
    overrides: tuple[str, ...] = ()

    @property
    def flags(self) -> str:
        """The ``overrides`` as they are typed in a shell."""
        return shlex.join(part for override in self.overrides for part in ("--set", override))


@checked
@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault of a run. ``str`` gives all of it as text.

    Attributes:
        kind: ``diverged``, ``rate_too_high``, ``rate_too_low``, ``exploding_weights``, ``vanishing_weights``,
            ``dead_units``, ``saturated_units`` or ``overfitting``.
        title: The fault, as a sentence.
        evidence: The numbers that show it, in sentences.
        remedies: What to try, the likeliest cure first.
        channels: The channels in which it can be seen.
        epoch: When it began, if that is known.
    """

    kind: Kind
    title: str
    evidence: tuple[str, ...]
    remedies: tuple[Remedy, ...]
    channels: tuple[str, ...] = ()
    epoch: int | None = None

    def __str__(self) -> str:
        remedies = [f"{remedy.advice} {remedy.flags}".rstrip() for remedy in self.remedies]
        return "\n  ".join([self.title, *self.evidence, *remedies])


def name_all(names: list[str]) -> str:
    """As in ``h0, h1 and h2``; of many, the first few."""
    shown = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
