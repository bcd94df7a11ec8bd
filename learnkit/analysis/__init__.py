"""Look at trained models, and use them.

Names load on first use, so that reading a run's curves does not import PyTorch.
"""

from typing import TYPE_CHECKING

from learnkit.lazy import load_on_use

if TYPE_CHECKING:
    from learnkit.analysis.diagnosis.examination import diagnose
    from learnkit.analysis.diagnosis.findings import Finding, Remedy
    from learnkit.analysis.exporting.files import export
    from learnkit.analysis.inspection import inspect_model
    from learnkit.analysis.predicting.evaluation import evaluate
    from learnkit.analysis.predicting.prediction import predict
    from learnkit.analysis.report.page import write_report

__all__ = ["Finding", "Remedy", "diagnose", "evaluate", "export", "inspect_model", "predict", "write_report"]

_HOMES = {
    "Finding": "diagnosis.findings",
    "Remedy": "diagnosis.findings",
    "diagnose": "diagnosis.examination",
    "evaluate": "predicting.evaluation",
    "export": "exporting.files",
    "inspect_model": "inspection",
    "predict": "predicting.prediction",
    "write_report": "report.page",
}
__getattr__, __dir__ = load_on_use(__name__, _HOMES)
