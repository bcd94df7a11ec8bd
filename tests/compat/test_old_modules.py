"""Users' modules that import ``pylearn2``."""

import importlib
import os
import pkgutil
import re
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit._support.classes import is_ours
from learnkit.compat.names import HELPERS, NAMES
from learnkit.storage.allow_list import list_subclasses
from tests.compat.conftest import forget_old_modules
from tests.helpers import assert_same_run, blobs, run_in_pieces

PROJECT = Path(__file__).with_name("old_project.txt")
SAMPLES = Path(__file__).with_name("pickles") / "samples"
CONFIG = """
!obj:pylearn2.train.Train {
    dataset: &train %(dataset)s,
    model: !obj:pylearn2.models.mlp.MLP {
        nvis: 4,
        layers: [%(layer)s {layer_name: h, dim: 5, irange: .5},
                 !obj:pylearn2.models.mlp.Softmax {layer_name: y, n_classes: 3, irange: .5}],
    },
    algorithm: !obj:pylearn2.training_algorithms.sgd.SGD {
        learning_rate: .1, batch_size: 8, init_momentum: .5, cost: %(cost)s,
        monitoring_dataset: {train: *train},
        termination_criterion: !obj:pylearn2.termination_criteria.EpochCounter {max_epochs: 2},
    },
    extensions: [%(extensions)s],
}
"""
USUAL = {"dataset": "!obj:mine.Dense {}", "layer": "!obj:pylearn2.models.mlp.Tanh", "cost": "null", "extensions": ""}
REFERENCE = "!obj:learnkit.datasets.DenseDesignMatrix {X: !pkl: X.npy, y: !pkl: y.npy, y_labels: 3, preprocessor: %s}"


@pytest.fixture(autouse=True)
def project():
    """An old project's module and data in the working directory."""
    shutil.copy(PROJECT, "mine.py")
    data = blobs(30, 4)
    np.save("X.npy", data.X), np.save("y.npy", data.y[:, 0])


def write_config(**parts):
    Path("old.yaml").write_text(CONFIG % (USUAL | parts))
    return "old.yaml"


def train(*overrides, **parts):
    run = learnkit.load_train_file(write_config(**parts), overrides=overrides)
    run.main_loop()
    return run.model


def run_old_code(code):
    learnkit.compat.install()
    exec(compile(textwrap.dedent(code), "script.py", "exec"), namespace := {"np": np})
    return namespace


@pytest.mark.parametrize("name", ["Dense", "ByGet"])
def test_an_old_dataset_trains_as_a_design_matrix_does(name):
    assert_same_run(train(dataset=f"!obj:mine.{name} {{}}"), train(dataset=REFERENCE % "null"))


def test_a_view_converter_may_lay_images_out_in_its_own_way():
    dataset = learnkit.load_yaml("!obj:mine.OwnView {}")
    images = next(dataset.iterator(batch_size=30, data_specs=(learnkit.spaces.Conv2DSpace((2, 2), 1), "features")))
    np.testing.assert_allclose(images.reshape(30, 4), np.load("X.npy"), rtol=1e-6)


def test_an_old_preprocessor_applies():
    model = train(dataset=REFERENCE % "!obj:mine.Halve {}")
    np.save("X.npy", np.load("X.npy") / 2)
    assert_same_run(model, train(dataset=REFERENCE % "null"))


def test_a_noisy_old_project_resumes_exactly():
    whole = train(dataset="!obj:mine.ByGet {noise: .1}", extensions="!obj:mine.Watch {}")
    assert_same_run(run_in_pieces(lambda: learnkit.load_train_file("old.yaml"), [2, 4, 7]).model, whole)


def test_the_model_opens_in_a_process_that_knows_nothing_of_the_project(command):
    config = write_config(dataset="!obj:mine.ByGet {}", extensions="!obj:mine.Watch {}")
    assert command("train", config).status == 0
    forget_old_modules()
    assert command("predict", "runs/old", "X.npy", "-o", "out.csv").status == 0
    assert "mine" not in sys.modules
    script = run_old_code("""
        from pylearn2.config import yaml_parse
        from pylearn2.utils import serial
        model = serial.load("runs/old/model.pkl")
        examples = yaml_parse.load(model.dataset_yaml_src).get_num_examples()
    """)
    assert script["examples"] == 30 and len(script["model"].monitor.channels["train_objective"].val_record) == 3


def test_the_old_names_are_served_once_a_users_code_asks_for_them():
    Path("other.py").write_text(
        "def stop(algorithm):\n"
        "    from pylearn2.training_algorithms.sgd import SGD\n"
        "    algorithm.model.tag['is_todays'] = type(algorithm) is SGD\n"
    )
    train(dataset=REFERENCE % "null")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("pylearn2")
    assert train("algorithm.update_callbacks=!import other.stop", dataset=REFERENCE % "null").tag["is_todays"]


def import_every_name():
    imports = [name.rpartition(".") for name in NAMES | HELPERS]
    lines = [f"from {module} import {name} as it; found['{module}.{name}'] = it" for module, _, name in imports]
    return run_old_code("\n".join(["found = {}", *lines]))["found"]


def test_every_name_imports_as_todays_class():
    found = import_every_name()
    others = {old for old, new in (NAMES | HELPERS).items() if found[old] is not pkgutil.resolve_name(new)}
    assert others == {"pylearn2.models.rbm.GaussianBinaryRBM"}


def test_importing_old_modules_changes_no_class_and_no_library():
    for name in (NAMES | HELPERS).values():
        pkgutil.resolve_name(name)
    ours = [module for name, module in sys.modules.items() if name.startswith("learnkit.")]
    classes = [kind for kind in set(list_subclasses(object)) if is_ours(kind)]
    subjects = [*torch.Tensor.__mro__, torch.nn.Parameter, torch.nn.Module, torch, np, np.ndarray, *ours, *classes]

    def take_snapshot():
        members = [{name: id(value) for name, value in vars(each).items()} for each in subjects]
        return members, dict(np.sctypeDict), torch.get_default_dtype(), dict(os.environ)

    before = take_snapshot()
    import_every_name()
    assert len(classes) > 200 and take_snapshot() == before


def test_a_script_builds_and_saves_a_gaussian_rbm_and_its_data():
    script = run_old_code("""
        import pylearn2
        from pylearn2.energy_functions.rbm_energy import GRBM_Type_1
        from pylearn2.models.rbm import *
        from pylearn2.utils import serial
        data = pylearn2.datasets.dense_design_matrix.DenseDesignMatrix(X=np.ones((2, 3)))
        data.use_design_loc("X_of_its_own.npy")
        serial.save("both.pkl", [data, GaussianBinaryRBM(energy_function_class=GRBM_Type_1, nvis=3, nhid=2)])
    """)
    data, model = learnkit.load("both.pkl")
    assert data.X.sum() == 6 and isinstance(model, learnkit.models.GaussianBinaryRBM)
    with pytest.raises(learnkit.InputError, match="the only energy"):
        script["GaussianBinaryRBM"](dict, nvis=3, nhid=2)


def test_the_helpers(monkeypatch):
    monkeypatch.setenv("PLACE", "made")
    run_old_code("""
        import pytest
        from pylearn2.expr.preprocessing import global_contrast_normalize
        from pylearn2.utils import safe_zip, serial, string_utils
        from pylearn2.utils.rng import make_np_rng

        assert string_utils.preprocess("${PLACE}/$PLACE") == "made/$PLACE"
        with pytest.raises(ValueError, match="NOWHERE"):
            string_utils.preprocess("${NOWHERE}")
        with pytest.raises(ValueError):
            safe_zip([1], [1, 2])
        with pytest.raises(IOError):
            serial.load("missing.pkl")
        assert make_np_rng(None, [1, 2], "rand").rand() == np.random.RandomState([1, 2]).rand()
        assert make_np_rng(which_method="rand").rand() == np.random.RandomState(42).rand()
        assert global_contrast_normalize(np.array([[3., 4.]]), 5., False).tolist() == [[3, 4]]
        serial.save("${PLACE}/100%(a)s.pkl", [1, 2])
        assert serial.load("${PLACE}/100%(a)s.pkl") == [1, 2]
    """)


def test_a_script_runs_as_it_is_and_finds_its_checkout(monkeypatch, capsys):
    from learnkit.compat.__main__ import main

    script = Path("pylearn2/scripts/make.py")
    script.parent.mkdir(parents=True)
    Path("pylearn2/gui.py").write_text("raise SystemExit('The checkout was imported.')")
    script.write_text(
        "import sys, pylearn2\nfrom pylearn2.utils import serial\n"
        "serial.save(pylearn2.__path__[0] + '/scripts/out.pkl', sys.argv[1:])\nimport pylearn2.gui\n"
    )
    monkeypatch.setattr(sys, "argv", ["compat", str(script), "--flag"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert learnkit.load(script.with_name("out.pkl")) == ["--flag"]
    assert "make.py:4: learnkit does not have Pylearn2's pylearn2.gui" in capsys.readouterr().err


HEAD = "from mine import *\nfrom pylearn2.costs.cost import *\nfrom pylearn2.models.mlp import Layer\n"
COST = "class It(DefaultDataSpecsMixin, Cost):\n  def expr(self, model, data):\n    return %s  # here\n"
DATASET = "class It(Dense):\n  def __init__(self):\n    %s  # here\n"
EXTENSION = "class It(TrainExtension):\n  def on_monitor(self, model, dataset, algorithm):\n    %s  # here\n"
TO_PORT = [
    ("check", "dataset", "print 'hello'  # here", "Python 2"),
    ("check", "dataset", "import cPickle  # here", "cPickle"),
    ("check", "dataset", "import theano.tensor as T  # here", "no Theano"),
    ("check", "dataset", "from theano.compat.six.moves import xrange  # here", "no Theano"),
    ("check", "dataset", "from pylearn2.utils import sharedX  # here", "sharedX.*nn.Parameter"),
    ("check", "dataset", "from pylearn2.utils.iteration import FiniteDatasetIterator  # here", "define get"),
    ("check", "dataset", "wraps(Layer.get_weight_decay)  # here", "get_decayed_weights"),
    ("train", "cost", COST % "data.dimshuffle(0, 'x')", "dimshuffle"),
    ("train", "dataset", DATASET % "xrange(3)", "xrange"),
    ("train", "dataset", DATASET % "np.cast['float32'](1)", "cast"),
    ("train", "dataset", DATASET % "super(Dense, self).__init__(X=np.ones((2, 4)), max_labels=3)", "max_labels"),
    ("train", "extensions", EXTENSION % "model.layers[0].transformer", "transformer"),
    ("train", "extensions", EXTENSION % "algorithm.learning_rate.get_value()", "get_value"),
]


@pytest.mark.parametrize(("verb", "part", "code", "message"), TO_PORT, ids=[each[3] for each in TO_PORT])
def test_code_to_port_gets_its_file_and_line_and_the_guide(command, verb, part, code, message):
    Path("other.py").write_text(text := HEAD + code)
    status, _, err = command(verb, write_config(**{part: "!obj:other.It {}"}))
    line = text[: text.index("# here")].count("\n") + 1
    assert status == 2 and re.search(rf"other\.py:{line}: .*{message}.*docs/pylearn2\.rst", err, re.DOTALL), err


def test_a_callback_that_imports_nothing_is_sent_to_the_guide_too():
    Path("other.py").write_text("def stop(algorithm):\n    algorithm.learning_rate.set_value(0)\n")
    with pytest.raises(learnkit.InputError, match=r"other\.py:2: .*set_value.*docs/pylearn2\.rst"):
        train("algorithm.update_callbacks=!import other.stop")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (HEAD + DATASET % "1 / 0", ZeroDivisionError),
        ("# Once it was for pylearn2.\ndef It():\n    return 'theano'.upper(1)", TypeError),
    ],
)
def test_any_other_error_keeps_its_traceback(code, error):
    Path("other.py").write_text(code)
    with pytest.raises(error):
        train(dataset="!obj:other.It {}")


def test_a_trusted_pickle_imports_the_users_old_module():
    Path("own.pkl").write_bytes((SAMPLES / "mlp.pkl").read_bytes().replace(b"pylearn2.models.mlp\nMLP", b"other\nMine"))
    Path("other.py").write_text("import theano\n")
    sys.path.append(str(Path.cwd()))
    with pytest.raises(learnkit.InputError, match=r"other\.py:1: .*no Theano"):
        learnkit.load("own.pkl", trusted=True)
    Path("other.py").write_text("from pylearn2.models.mlp import MLP\nclass Mine(MLP): pass\n")
    assert type(learnkit.load("own.pkl", trusted=True)).__name__ == "Mine"


def test_an_old_dataset_that_holds_itself_is_saved():
    learnkit.save("data.pkl", {"train": learnkit.load_yaml("!obj:mine.Dense {}")})
    loaded = learnkit.load("data.pkl")["train"]
    assert loaded.args["self"] is loaded and len(loaded) == 30
