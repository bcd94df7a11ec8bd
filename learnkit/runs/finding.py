"""Find the runs that the paths on a command line stand for, and name them."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from learnkit.errors import InputError
from learnkit.runs.files import BEST_MODEL, CHECKPOINT, CONFIG, MODEL, RECORDS, SUMMARY, is_phase
from learnkit.runs.folder import RunFolder


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """The run folders and model files at ``paths``, each phase as one, by the shortest names that tell them apart."""
    found = {Path(os.path.abspath(each)): each for path in paths for each in _find_at(Path(path).expanduser())}
    depths = {place: _count_naming_parts(place) for place in found}
    while True:
        names = {place: Path(*place.parts[-depth:]).as_posix() for place, depth in depths.items()}
        uses = Counter(names.values())
        if len(uses) == len(names):
            return {names[place]: path for place, path in found.items()}
        depths = {place: depth + (uses[names[place]] > 1) for place, depth in depths.items()}


def find_folder(path: Path) -> RunFolder | None:
    """The run folder that ``path`` is, or whose model it is."""
    if path.is_dir():
        return RunFolder(path)
    return RunFolder(path.parent) if _is_kept_by_run(path) else None


def _find_at(path: Path) -> list[Path]:
    try:
        path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if path.name in (CONFIG, RECORDS, SUMMARY, CHECKPOINT) and RunFolder(path.parent).holds_run():
        return [path.parent]
    if path.suffix in (".yaml", ".yml") and path.is_file():
        raise InputError(f"{path} is a config. Name the folder of its run, such as {Path('runs', path.stem)}.")
    if not path.is_dir() or RunFolder(path).holds_run():
        return [path]
    if phases := RunFolder(path).list_phases():
        return [phase.path for phase in phases]
    inside = sorted(each for each in path.glob("*") if RunFolder(each).holds_run())
    advice = f" Name one of the runs in it, such as {inside[0]}." if inside else ""
    raise InputError(f"{path} is not a run folder: it has no {RECORDS} and no {MODEL}.{advice}")


def _is_kept_by_run(file: Path) -> bool:
    return file.name in (MODEL, BEST_MODEL) and os.path.isfile(file.parent / SUMMARY)


def _count_naming_parts(path: Path) -> int:
    """``best.pkl`` and ``phase1`` say little without the folder that they are in."""
    return 1 + _count_naming_parts(path.parent) if is_phase(path) or _is_kept_by_run(path) else 1
