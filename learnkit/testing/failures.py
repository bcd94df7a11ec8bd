"""How a check fails: with an ``AssertionError`` that says what is wrong."""

import contextlib
from collections.abc import Iterator

from learnkit.errors import InputError


def require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@contextlib.contextmanager
def failing_as(message: str) -> Iterator[None]:
    """Report an error inside the block as a failure that begins with ``message``."""
    try:
        yield
    except InputError as error:
        raise AssertionError(f"{message}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise AssertionError(f"{message}: {type(error).__name__}: {error}") from error
