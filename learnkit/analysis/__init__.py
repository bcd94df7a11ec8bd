"""Look at trained models, and use them."""

from learnkit.analysis.inspection import inspect_model
from learnkit.analysis.prediction import predict

__all__ = ["inspect_model", "predict"]
