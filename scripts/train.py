#!/usr/bin/env python3
"""The same as ``learnkit train``."""

import sys

from learnkit.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
