"""Commands for people to paste."""

import shlex
import shutil
import sys
from pathlib import Path

from learnkit._support.redaction import redactor


def spell_command(*arguments: object, **options: object) -> str:
    """A command that works when pasted into this shell, whether or not the environment is activated.

    An option is left out for ``None`` or ``False``, stands alone for ``True``, and is repeated for a list.
    """
    words = [*_find_program(), *arguments]
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, value]
    return " ".join(_quote(str(word)) for word in words)


def _quote(word: str) -> str:
    """A value from the environment is left for the shell to fill in."""
    pieces = [f'"{each}"' if odd % 2 else each and shlex.quote(each) for odd, each in enumerate(redactor.split(word))]
    return "".join(pieces) or "''"


def _find_program() -> list[str]:
    script = Path(sys.executable).with_name("learnkit")
    found = shutil.which("learnkit")
    if found and (not script.exists() or script.samefile(found)):
        return ["learnkit"]
    if script.exists():
        is_below = Path.cwd() in script.parent.parents
        return [str(script.relative_to(Path.cwd()) if is_below else script)]
    return [sys.executable, "-m", "learnkit"]
