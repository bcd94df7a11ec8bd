"""Say in plain words what went wrong in a run, and which setting to change.

It reads only what the run left on disk, so ``learnkit train`` and ``learnkit report`` agree, and no config is run.
"""
