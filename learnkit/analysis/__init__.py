"""Look at trained models, and use them."""

from learnkit.analysis.diagnosis import Finding, Remedy, diagnose
from learnkit.analysis.evaluation import evaluate
from learnkit.analysis.exporting.files import export
from learnkit.analysis.inspection import inspect_model
from learnkit.analysis.prediction import predict
from learnkit.analysis.report import write_report

__all__ = ["Finding", "Remedy", "diagnose", "evaluate", "export", "inspect_model", "predict", "write_report"]
