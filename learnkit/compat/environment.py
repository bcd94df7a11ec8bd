"""The environment variables by which Pylearn2 told a config about itself."""

import os


def describe_train_file(path: str | os.PathLike[str]) -> dict[str, str]:
    folder, name = os.path.split(path)
    return {
        "PYLEARN2_TRAIN_FILE_FULL_STEM": os.path.splitext(path)[0],
        "PYLEARN2_TRAIN_FILE_NAME": os.path.splitext(path)[0],  # What that was called until 2014.
        "PYLEARN2_TRAIN_DIR": os.path.join(folder, ""),
        "PYLEARN2_TRAIN_BASE_NAME": name,
        "PYLEARN2_TRAIN_FILE_STEM": os.path.splitext(name)[0],
    }


def describe_phase(number: int) -> dict[str, str]:
    return {"PYLEARN2_TRAIN_PHASE": f"phase{number}"}
