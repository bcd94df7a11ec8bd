"""Small helpers for the sentences that people read."""


def count(number: int, noun: str) -> str:
    """As in ``1 epoch`` and ``2,000 batches``."""
    plural = f"{noun}es" if noun.endswith(("ch", "s")) and noun != "epoch" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"
