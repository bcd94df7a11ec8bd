"""What is looked at in each released file, both when it is frozen and when it is tested.

Only documented behaviour is used, so that any attribute may change if old files are migrated. Paths are relative to a
copy of ``format1/project``.
"""

from pathlib import Path

import numpy as np
from torch.utils._pytree import tree_leaves

import learnkit
from learnkit.datasets import DenseDesignMatrix

PROJECT = Path(__file__).parent / "format1" / "project"
EXPECTED = PROJECT.parent / "expected"
TABLES = ("table_classifier", "table_regression")
MODULES = ("torch_convnet", "torch_own_class", "torch_transformer")
RUNS = {"extended": "new_orders.csv", "accumulating": "images.npy"}
"""The run folders, and rows for their models."""
SWEEP = Path("runs/swept-sweep")


def make_images(rows=slice(None), **options):
    X, y = np.load("images.npy")[rows], np.load("labels.npy")[rows]
    return DenseDesignMatrix(topo_view=X.reshape(-1, 4, 4, 1), y=y, y_labels=3, **options)


def observe_model(file):
    model = learnkit.load(file)
    if file.stem in TABLES:
        metrics = learnkit.analysis.evaluate(model, "new_orders.csv")
        scores = {name: value for name, value in metrics.items() if isinstance(value, float)}
        return {"description": model.recipe.describe(), **scores}
    if file.stem == "text":
        return {
            "outputs": learnkit.predict(model, ["the cat!"])[0],
            "sample": model.sample(12, "a dog", temperature=0),
            "context": model.recipe.context,
        }
    # The release passed rows through a step that it could not repeat. That is now asked for, or else refused.
    options = {"preprocessing": False} if file.stem == "recipe_unrecorded" else {}
    return {"outputs": learnkit.predict(model, np.load("images.npy")[:5], **options)}


def observe_preprocessor(file):
    """What it does as it was fitted, and when it may fit again, which takes its settings."""
    found = {}
    for key, can_fit in {"fitted": False, "refitted": True}.items():
        preprocessor = learnkit.load(file)
        found[key] = make_images(slice(10), preprocessor=preprocessor, fit_preprocessor=can_fit).get_design_matrix()
    if hasattr(preprocessor, "inverse"):
        found["inverse"] = preprocessor.inverse(found["fitted"])
    return found


def observe_dataset(file):
    dataset = learnkit.load(file)
    found = {"class": type(dataset).__name__, "length": len(dataset), "sources": list(dataset.get_sources())}
    for use, view in {"plain": dataset, "training": dataset.for_training()}.items():
        batch = next(iter(view.iterator("shuffled_sequential", 2)))
        found |= {f"{use}_{index}": np.asarray(part) for index, part in enumerate(tree_leaves(batch))}
    if space := dataset.get_image_space("features"):
        found["images"] = [str(part) for part in (*space.shape, space.num_channels, *space.axes)]
    if (recipe := dataset.get_recipe()) is not None:
        # The one recipe that changes the width of a row is a window's, whose images are the usual ones.
        width = dataset.get_design_matrix().shape[1] if isinstance(dataset, DenseDesignMatrix) else 16
        found["recipe"] = recipe.transform(np.linspace(0, 1, width)[np.newaxis])
    return found


def observe_run(folder):
    """The weights of each model file, and the records of the last model."""
    files = [file for file in sorted(folder.glob("*.pkl")) if file.name != "cost.pkl"]
    found = {file.name: learnkit.load(file).get_param_vector() for file in files}
    monitor = learnkit.load(folder / "model.pkl").monitor
    records = {name: channel.val_record for name, channel in monitor.channels.items() if "seconds" not in name}
    return {**found, **records, "counters": [monitor.get_epochs_seen(), monitor.get_batches_seen()]}


OBSERVERS = {"models": observe_model, "preprocessors": observe_preprocessor, "datasets": observe_dataset}
"""For each folder of saved objects, the function that looks at one."""
