"""Small helpers for the sentences that people read."""


def count(number: int, noun: str) -> str:
    """As in ``1 epoch`` and ``2,000 batches``."""
    plural = f"{noun}es" if noun.endswith(("ch", "s")) and noun != "epoch" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def printable(text: str, keep: str = "") -> str:
    """``text`` with its control characters spelt out, but for those to ``keep``, so that a terminal obeys none."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def show_number(number: float, digits: int = 3) -> str:
    """To so many ``digits``, but a large number in full, as in ``0.0123`` and ``209,715``."""
    return f"{number:,.0f}" if 10**digits - 0.5 <= abs(number) < 1e9 else f"{number:.{digits}g}"


def show_size(size: int) -> str:
    """A number of bytes, as in ``57 KB`` and ``2.6 GB``."""
    power = min(4, (len(str(size)) - 1) // 3)
    return f"{show_number(size / 1000**power)} {('bytes', 'KB', 'MB', 'GB', 'TB')[power]}"
