"""Look at trained models, and use them.

Names load on first use, so that reading a run's curves does not import PyTorch.
"""

from typing import TYPE_CHECKING

from learnkit.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.analysis.diagnosis import Finding, Remedy, diagnose
    from learnkit.analysis.evaluation import evaluate
    from learnkit.analysis.exporting.files import export
    from learnkit.analysis.inspection import inspect_model
    from learnkit.analysis.prediction import predict
    from learnkit.analysis.report import write_report

__all__ = ["Finding", "Remedy", "diagnose", "evaluate", "export", "inspect_model", "predict", "write_report"]

_HOMES = {
    "Finding": "diagnosis",
    "Remedy": "diagnosis",
    "diagnose": "diagnosis",
    "evaluate": "evaluation",
    "export": "exporting.files",
    "inspect_model": "inspection",
    "predict": "prediction",
    "write_report": "report",
}
__getattr__, __dir__ = load_on_use(__name__, _HOMES)
