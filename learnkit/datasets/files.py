"""Find the files of a dataset on this machine, or download those of a public one."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from learnkit.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger(__name__)


def find_input(path: str | os.PathLike[str], culprit: object, argument: str) -> Path:
    """The file that ``culprit`` was told to read."""
    file = Path(path).expanduser()
    if not file.is_file():
        problem = f"{file} is a folder, not a file." if file.is_dir() else f"There is no file {file}."
        raise InputError(problem, culprit, argument)
    if not os.access(file, os.R_OK):
        raise InputError(f"You have no permission to read {file}.", culprit, argument)
    return file


def data_folders(name: str, path: str | os.PathLike[str] | None) -> list[Path]:
    """Where to look for the dataset ``name``. Downloads go to the first of these."""
    if path is not None:
        return [Path(path).expanduser()]
    roots = [os.environ.get(variable) for variable in ("LEARNKIT_DATA_PATH", "PYLEARN2_DATA_PATH")]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "learnkit")
    return [
        *(Path(root, name).expanduser() for root in [*roots, str(cache)] if root),
        Path("/usr/share/datasets", name.replace("_", "-")),
    ]


def find_file(folders: Sequence[Path], names: Sequence[str]) -> Path | None:
    """The first file with one of the ``names``. It is taken as it is, with no checksum."""
    return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)


def choose_rows(culprit: object, count: int, start: int | None, stop: int | None) -> slice:
    if not (start or 0) < (count if stop is None else stop) <= count:
        raise InputError(f"Cannot keep images {start or 0} to {stop} of {count}.", culprit, "stop")
    return slice(start, stop)


def download(url: str, checksum: str, folder: Path) -> Path:
    """Fetch ``url`` into ``folder``. A file that fails its ``checksum`` (``'md5:…'``) is not kept."""
    import pooch
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    name = url.rpartition("/")[2]
    log.info("Downloading %s to %s.", url, folder)
    pooch.get_logger().setLevel(logging.WARNING)
    columns = (name, BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    try:
        with Progress(*columns, console=Console(stderr=True)) as progress:
            downloader = pooch.HTTPDownloader(progressbar=_Bar(progress), timeout=30, chunk_size=1 << 16)
            return Path(pooch.retrieve(url, checksum, fname=name, path=folder, downloader=downloader))
    except ValueError:
        problem = "what arrived does not match its checksum"
    except OSError as error:
        problem = error.strerror or getattr(getattr(error, "response", None), "reason", "the server cannot be reached")
    raise InputError(f"Could not download {url}: {problem}. Try again, or put the file in {folder} yourself.")


class _Bar:
    """The part of tqdm's interface that pooch uses, drawn by rich."""

    total = 0

    def __init__(self, progress: "Progress") -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)

    def update(self, count: int) -> None:
        self._progress.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self._progress.update(self._task, completed=0)

    def close(self) -> None:
        self._progress.refresh()
