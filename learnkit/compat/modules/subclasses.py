"""Let learnkit's own code obey what an old subclass has set or defined. Other classes behave as before."""

from collections.abc import Callable
from typing import Any

from learnkit._support.classes import is_ours
from learnkit.compat.modules.added import ViewConverter
from learnkit.compat.modules.callers import Method, is_old_class, is_old_function
from learnkit.datasets import Dataset, DenseDesignMatrix, Preprocessor, UnrecordedPreprocessor
from learnkit.spaces import Space
from learnkit.spaces.arrays import as_array, as_tensor


def _is_modern(dataset: Dataset) -> bool:
    """Whether it is of a user's class that owes nothing to Pylearn2, whose attributes mean what that says."""
    return not (is_ours(type(dataset)) or is_old_class(type(dataset)))


def _obey_assigned_specs(present: Method) -> Method:
    def get_data_specs(dataset: Dataset) -> Any:
        specs = vars(dataset).get("data_specs")
        return specs if specs and not _is_modern(dataset) else present(dataset)

    return get_data_specs


def _forget_assigned_specs(present: Method) -> Method:
    def set_topological_view(dataset: Dataset, *args: Any, **kwargs: Any) -> None:
        if not _is_modern(dataset):
            for name in ("data_specs", "X_space", "X_topo_space", "_iter_data_specs"):
                vars(dataset).pop(name, None)
        present(dataset, *args, **kwargs)

    return set_topological_view


def _keep_flat_targets(present: Method) -> Method:
    """An old subclass goes on to index with its ``y``, and a column would broadcast there without an error."""

    def read_matrix(dataset: Dataset, values: Any, name: str, labels: int | None) -> Any:
        matrix = present(dataset, values, name, labels)
        is_old = any(is_old_function(vars(kind).get("__init__")) for kind in type(dataset).__mro__)
        return matrix[:, 0] if is_old and name == "y" and getattr(values, "ndim", None) == 1 else matrix

    return read_matrix


def _obey_own_view(present: Method) -> Method:
    def get_converter(dataset: Any, source: str, space: Space) -> Any:
        view = dataset.view_converter
        own_way = getattr(type(view), "get_formatted_batch", ViewConverter.get_formatted_batch)
        if source != "features" or (own_way is ViewConverter.get_formatted_batch and not is_old_class(type(view))):
            return present(dataset, source, space)
        return lambda rows: as_tensor(view.get_formatted_batch(as_array(rows), space))

    return get_converter


def _distrust_old_transform(present: Method) -> Method:
    """An old preprocessor does its work in ``apply``. If it has a ``transform``, that means something else."""

    def get_recipe(preprocessor: Preprocessor) -> Any:
        if is_old_function(type(preprocessor).apply):
            return UnrecordedPreprocessor(type(preprocessor).__name__)
        return present(preprocessor)

    return get_recipe


FOR_OLD_SUBCLASSES: dict[tuple[Any, str], Callable[[Method], Method]] = {
    (DenseDesignMatrix, "get_data_specs"): _obey_assigned_specs,
    (DenseDesignMatrix, "set_topological_view"): _forget_assigned_specs,
    (DenseDesignMatrix, "_read_matrix"): _keep_flat_targets,
    (DenseDesignMatrix, "get_converter"): _obey_own_view,
    (Preprocessor, "get_recipe"): _distrust_old_transform,
}
