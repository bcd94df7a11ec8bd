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
__getattr__, __dir__ = load_on_use(__name__, _HOMES)
