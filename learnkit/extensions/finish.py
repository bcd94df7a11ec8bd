"""End a run by a trigger."""

from typing import Any

from learnkit.extensions.base import TrainExtension


class FinishAfter(TrainExtension):
    """An extension that ends the run when one of its triggers fires, as in ``FinishAfter(after_n_batches=500)``."""

    def do(self, which_callback: str, *args: Any) -> None:
        raise StopIteration
