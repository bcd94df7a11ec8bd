"""Every layer and model goes through the same checks, those of ``learnkit.testing``.

Each family has a file ``rows_<family>.py`` here. Its ``ROWS`` map a name to a call that is yet to be made::

    ROWS = {
        "tanh": partial(check_layer, Tanh(4), VectorSpace(3)),
        "two inputs": partial(check_layer, Tanh(4), CompositeSpace([VectorSpace(3), IndexSpace(5)])),
        # A random batch is drawn, unless one is given as `inputs`.
        "lstm": partial(check_layer, LSTM(4), SequenceSpace(VectorSpace(3))),
        "mlp": partial(check_model, MLP([Softmax()]), blobs()),
        # A cost with no value only needs finite gradients; those of fprop are checked all the same.
        "rbm": partial(check_model, RBM(5, 4), bits, cost=SML(...)),
        # Each player's cost is checked for that player's parameters. Give `inputs` if fprop does not take the data.
        "gan": partial(check_model, GAN(...), ring, algorithm=Alternating(...), inputs=noise),
    }
    BASES = [Block]  # Optional: exported classes that are only there to be subclassed.

The checks work on copies. A class counts as covered when it is anywhere inside a row's first argument.
"""

import importlib
import pkgutil
from pathlib import Path

import pytest
import torch
from torch import nn

import learnkit.layers
import learnkit.models
from learnkit.layers.trainable import Trainable


def import_families():
    for path in sorted(Path(__file__).parent.glob("rows_*.py")):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # PyTorch's own modules draw their weights when they are made.
            yield path.stem.removeprefix("rows_"), importlib.import_module(f"tests.families.{path.stem}")


FAMILIES = dict(import_families())
ROWS = {f"{family}: {name}": row for family, module in FAMILIES.items() for name, row in module.ROWS.items()}


@pytest.mark.parametrize("name", ROWS)
def test_row_passes_the_checks(name):
    ROWS[name]()


def test_every_exported_layer_and_model_has_a_row():
    packages = [learnkit.layers, learnkit.models]
    for package in list(packages):
        inner = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        packages += [importlib.import_module(each.name) for each in inner]
    members = [getattr(package, name) for package in packages for name in getattr(package, "__all__", ())]
    exported = {kind for kind in members if isinstance(kind, type) and issubclass(kind, Trainable)}

    subjects = [row.args[0] if isinstance(row.args[0], nn.Module) else row.args[0]() for row in ROWS.values()]
    covered = {type(part) for subject in subjects for part in subject.modules()}
    bases = {base for module in FAMILIES.values() for base in getattr(module, "BASES", ())}
    covered |= {base for base in bases if any(issubclass(kind, base) for kind in covered)}
    assert sorted(kind.__name__ for kind in exported - covered) == []
