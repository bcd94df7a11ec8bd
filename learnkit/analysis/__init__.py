"""Look at trained models, and use them.

Names load on first use, so that reading a run's curves does not import PyTorch.
"""

from typing import TYPE_CHECKING

from learnkit._support.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.inference.evaluation import evaluate
    from learnkit.inference.exporting.files import export
    from learnkit.inference.prediction import predict
    from learnkit.reporting.diagnosis.examination import diagnose
    from learnkit.reporting.diagnosis.findings import Finding, Remedy
    from learnkit.reporting.inspection import inspect_model
    from learnkit.reporting.report.page import write_report

__all__ = ["Finding", "Remedy", "diagnose", "evaluate", "export", "inspect_model", "predict", "write_report"]

_HOMES = {
    "Finding": "..reporting.diagnosis.findings",
    "Remedy": "..reporting.diagnosis.findings",
    "diagnose": "..reporting.diagnosis.examination",
    "evaluate": "..inference.evaluation",
    "export": "..inference.exporting.files",
    "inspect_model": "..reporting.inspection",
    "predict": "..inference.prediction",
    "write_report": "..reporting.report.page",
}
_COMMON = {
    "model": "A trained model, a model file or a run folder. A folder stands for its best model, or else its last.",
    "batch_size": "How many examples the model is given at a time.",
    "preprocessing": (
        "Whether to repeat the preprocessing that was fitted in training. Without it, the examples and the outputs are "
        "as the model itself takes and gives them."
    ),
    "**options": (
        "How to read ``X`` if it is a file or a DataFrame. ``id_column`` is the column that names the rows, ``key`` is "
        "the array of an ``.npz`` or HDF5 file that holds the inputs, and ``split`` is a named split of an HDF5 file. "
        "``separator``, ``encoding``, ``sheet``, ``decimal``, ``date_order`` and ``missing_values`` are as for "
        ":class:`~learnkit.datasets.TableDataset`."
    ),
}
__getattr__, __dir__ = load_on_use(__name__, _HOMES, common=_COMMON)
