"""Look at trained models, and use them."""

from learnkit.analysis.evaluation import evaluate
from learnkit.analysis.inspection import inspect_model
from learnkit.analysis.prediction import predict

__all__ = ["evaluate", "inspect_model", "predict"]
