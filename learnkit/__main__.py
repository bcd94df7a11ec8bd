import sys

from learnkit.cli import main

sys.exit(main())
