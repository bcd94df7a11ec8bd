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
    """A change to try against a fault that :func:`diagnose` has found.

    Args:
        advice: What to do, as a sentence.
        overrides: The change as arguments of ``--set``, such as ``algorithm.learning_rate=0.01``. There are none if the
            config has no place for it.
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
    """A fault that :func:`diagnose` has found in a run, with its evidence and remedies.

    ``str`` gives all of it as text.

    Args:
        kind: Which fault it is: ``diverged``, ``rate_too_high``, ``rate_too_low``, ``exploding_weights``,
            ``vanishing_weights``, ``dead_units``, ``saturated_units`` or ``overfitting``.
        title: The fault, as a sentence.
        evidence: The numbers that show it, in sentences.
        remedies: What to try, the likeliest cure first.
        channels: The channels in which it can be seen.
        epoch: The epoch in which it began, or ``None`` if that is not known.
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
    """Join names as in ``h0, h1 and h2``. Of many, only the first few are given."""
    shown = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
