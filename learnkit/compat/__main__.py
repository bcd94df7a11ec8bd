"""``python -m learnkit.compat SCRIPT [ARGUMENT ...]`` runs a script that was written for Pylearn2."""

import argparse
import os
import runpy
import sys

from learnkit.compat.diagnosis import explain_old_code
from learnkit.compat.finder import install
from learnkit.errors import InputError


def main() -> None:
    parser = argparse.ArgumentParser("python -m learnkit.compat", description="Run a script that imports pylearn2.")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENT")
    given = parser.parse_args()
    if not os.path.isfile(given.script):
        parser.error(f"there is no file {given.script}")
    sys.argv = [given.script, *given.arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(given.script)))
    install()
    try:
        runpy.run_path(os.path.abspath(given.script), run_name="__main__")
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    except (ImportError, AttributeError, NameError, TypeError, SyntaxError) as error:
        if explained := explain_old_code(error):
            parser.exit(2, f"error: {explained}\n")
        raise


if __name__ == "__main__":
    main()
