"""Questions about a class that several packages ask."""

from types import SimpleNamespace


class _Plain:
    """An instance larger than one of these keeps state outside its ``__dict__``."""


def has_hidden_state(kind: type) -> bool:
    """Whether its instances hold more than their ``__dict__`` shows, as those of a class written in C do."""
    return kind is not SimpleNamespace and kind.__basicsize__ > _Plain.__basicsize__


def is_ours(definition: object) -> bool:
    """Whether learnkit itself defines this class or function, or the class of this object.

    A class that only passes its calls on to a user's function sets ``runs_users_code``, and counts as the user's.
    """
    kind = definition if isinstance(definition, type) else type(definition)
    is_in_package = str(getattr(definition, "__module__", "")).partition(".")[0] == "learnkit"
    return is_in_package and not hasattr(kind, "runs_users_code")
