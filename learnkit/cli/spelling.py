"""Commands for people to paste."""

import shlex
import shutil
import sys
from pathlib import Path


def spell_command(*arguments: str) -> str:
    """A command that works when pasted into this shell, whether or not the environment is activated."""
    script = Path(sys.executable).with_name("learnkit")
    found = shutil.which("learnkit")
    if found and (not script.exists() or script.samefile(found)):
        program = ["learnkit"]
    elif script.exists():
        is_below = Path.cwd() in script.parent.parents
        program = [str(script.relative_to(Path.cwd()) if is_below else script)]
    else:
        program = [sys.executable, "-m", "learnkit"]
    return shlex.join([*program, *arguments])
