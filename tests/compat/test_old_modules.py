"""Users' modules that import ``pylearn2`` and ``theano``."""

import importlib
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
from learnkit.compat.modules import finder
from learnkit.compat.modules.added import ADDED
from learnkit.compat.modules.members import HELPERS
from learnkit.compat.names import NAMES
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
    """An old project's module and data in the working directory. Afterwards the process is as it was."""
    finder.uninstall()
    shutil.copy(PROJECT, "mine.py")
    data = blobs(30, 4)
    np.save("X.npy", data.X), np.save("y.npy", data.y[:, 0])
    yield
    finder.uninstall()
    for name in ("mine", "other", "late"):
        sys.modules.pop(name, None)


def write_config(**parts):
    Path("old.yaml").write_text(CONFIG % (USUAL | parts))
    return "old.yaml"


def train(*overrides, **parts):
    run = learnkit.load_train_file(write_config(**parts), overrides=overrides)
    run.main_loop()
    return run.model


def run_old_code(code):
    """In a namespace of its own, so that this file does not count as old code."""
    learnkit.compat.install()
    exec(compile(textwrap.dedent(code), "script.py", "exec"), namespace := {"np": np})
    return namespace


@pytest.mark.parametrize(
    "name", ["Dense", "OneHot", "OwnView", "ByGet", "ByGetData", "OwnIterator", "DenseWithIterator", "Lazy"]
)
def test_an_old_dataset_trains_as_a_design_matrix_does(name):
    assert_same_run(train(dataset=f"!obj:mine.{name} {{}}"), train(dataset=REFERENCE % "null"))


@pytest.mark.parametrize("mode", learnkit.datasets.IterationMode.__args__)
def test_old_iterators_draw_as_learnkit_does(mode):
    settings = [f"algorithm.train_iteration_mode={mode}", "algorithm.batches_per_iter=3"]
    assert_same_run(train(*settings, dataset="!obj:mine.ByGet {}"), train(*settings, dataset=REFERENCE % "null"))


def test_a_further_source_of_a_design_matrix_is_served():
    model = train("model.input_source=halves", dataset="!obj:mine.ThreeSources {}")
    np.save("X.npy", np.load("X.npy") / 2)
    assert_same_run(model, train(dataset=REFERENCE % "null"))


def test_an_old_preprocessor_applies_and_its_transform_is_not_taken_for_ours():
    model = train(dataset=REFERENCE % "!obj:mine.Halve {}")
    learnkit.save("model.pkl", model)
    assert isinstance(learnkit.load("model.pkl").recipe, learnkit.datasets.UnrecordedPreprocessor)
    np.save("X.npy", np.load("X.npy") / 2)
    assert_same_run(model, train(dataset=REFERENCE % "null"))


def test_an_old_extension_reads_and_sets_values_and_adds_channels():
    model = train(extensions="!obj:mine.Watch {}")
    channels = model.monitor.channels
    assert channels["learning_rate"].val_record == pytest.approx([0.1, 0.05, 0.025])
    assert channels["momentum"].val_record == pytest.approx([0.5, 0.25, 0.125])
    assert channels["calls"].val_record == [0, 1, 2]
    assert channels["largest"].val_record[-1] == np.abs(model.get_weights()).max()
    assert model.tag["names"] == ["h_W", "h_b", "softmax_W", "softmax_b"]


@pytest.mark.parametrize(
    "dataset",
    [
        "!obj:mine.ByGet {noise: .1}",
        "!obj:mine.OwnIterator {noise: .1}",
        "!obj:mine.Augmented {raw: %s, augmenter: !obj:mine.Jitter {}}" % (REFERENCE % "null"),
    ],
    ids=["get", "iterator", "augmenter"],
)
def test_a_noisy_old_project_resumes_exactly(dataset):
    parts = {"dataset": dataset, "extensions": "!obj:mine.Watch {}"}
    whole = train(**parts)
    assert_same_run(run_in_pieces(lambda: learnkit.load_train_file("old.yaml"), [2, 4, 7]).model, whole)


def test_an_old_project_still_compiles(graphs):
    config = write_config(dataset="!obj:mine.ByGet {}", extensions="!obj:mine.Watch {}")
    run = learnkit.load_train_file(config, overrides=["algorithm.engine=compiled"])
    run.main_loop()
    assert [function.why_eager for function in run.algorithm.engine.functions.values()] == [None, None]
    eager = train(dataset="!obj:mine.ByGet {}", extensions="!obj:mine.Watch {}")
    np.testing.assert_allclose(run.model.get_param_vector(), eager.get_param_vector(), rtol=1e-5)


def test_the_model_opens_in_a_process_that_knows_nothing_of_the_project(command):
    config = write_config(dataset="!obj:mine.ByGet {}", extensions="!obj:mine.Watch {}")
    assert command("train", config).status == 0
    finder.uninstall()
    del sys.modules["mine"]
    assert command("predict", "runs/old", "X.npy", "-o", "out.csv").status == 0
    assert "mine" not in sys.modules
    script = run_old_code("""
        from pylearn2.config import yaml_parse
        from pylearn2.utils import serial
        model = serial.load("runs/old/model.pkl")
        examples = yaml_parse.load(model.dataset_yaml_src).get_num_examples()
    """)
    assert script["examples"] == 30 and len(script["model"].monitor.channels["train_objective"].val_record) == 3


def test_the_hook_serves_only_the_modules_of_a_config():
    Path("late.py").write_text("def rate():\n    import theano\n    return theano.config.floatX\n")
    train()
    late = learnkit.load_yaml("!import late.rate")
    for name in ("pylearn2", "theano"):
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(name)
    assert late() == "float32"


def test_a_callback_that_imports_nothing_may_have_the_old_ways():
    Path("late.py").write_text("def stop(algorithm):\n    algorithm.learning_rate.set_value(0)\n")
    model = train("algorithm.update_callbacks=!import late.stop", dataset=REFERENCE % "null")
    assert model.monitor.channels["learning_rate"].val_record == [0.1, 0, 0]


def test_other_code_sees_no_change():
    train()
    assert isinstance(next(blobs().iterator(batch_size=2))[0], torch.Tensor)
    assert isinstance(learnkit.spaces.VectorSpace(2).get_origin_batch(1), torch.Tensor)
    assert not hasattr(np, "cast")
    with pytest.raises(TypeError):
        learnkit.algorithms.SGD(init_momentum=0.5)


def test_no_member_of_learnkit_or_pytorch_is_hidden():
    taken = [(kind.__name__, name) for kind, added in ADDED.items() for name in added if hasattr(kind, name)]
    assert taken == [("Tensor", "name")] and torch.zeros(1).name is None


def test_every_name_imports():
    imports = [name.rpartition(".") for name in NAMES | HELPERS]
    lines = [f"from {module} import {name} as it; found['{module}.{name}'] = it" for module, _, name in imports]
    found = run_old_code("\n".join(["found = {}", *lines]))["found"]
    assert found == {old: pkgutil.resolve_name(new) for old, new in (NAMES | HELPERS).items()}


def test_a_script_may_use_old_arguments_and_positions():
    script = run_old_code("""
        import pylearn2.corruption
        from pylearn2.models.mlp import *
        from pylearn2.training_algorithms import learning_rule, sgd
        algorithm = sgd.SGD(.1, init_momentum=.5, theano_function_mode=None)
        rule = learning_rule.Momentum(.9, True)
        corruptor = pylearn2.corruption.GaussianCorruptor(.3, 7)
        model = MLP([Softmax(2, 'y', irange=.1)], nvis=3, dropout_input_include_prob=.8)
    """)
    assert (script["algorithm"].learning_rule.momentum, script["rule"].momentum) == (0.5, 0.9)
    assert script["rule"].nesterov_momentum and script["corruptor"].corruption_level == 0.3
    assert type(script["model"]) is learnkit.compat.DropoutMLP


def test_the_first_arguments_keep_their_old_places():
    script = run_old_code("""
        from pylearn2.models import dbm, mlp
        leaky = mlp.RectifiedLinear(.25, dim=3, layer_name='h', irange=.1)
        images = dbm.GaussianVisLayer(2, 2, False, 3, None, 1.)
    """)
    assert (script["leaky"].left_slope, script["leaky"].dim) == (0.25, 3)
    assert script["images"].get_input_space().get_total_dimension() == 2 * 2 * 3


@pytest.mark.parametrize(
    "call",
    [
        "'top', top, specs, 'train', None, 'max'",
        "'top', val=top, data_specs=specs, reducer='max'",
        "'top', None, top, None, 'train', specs, reducer='max'",
    ],
)
def test_old_code_may_add_a_channel_in_todays_way(call):
    Path("other.py").write_text(
        "from pylearn2.train_extensions import TrainExtension\n"
        "class Top(TrainExtension):\n"
        "    def setup(self, model, dataset, algorithm):\n"
        "        top, specs = lambda X: X.max(), (model.get_input_space(), 'features')\n"
        f"        model.monitor.add_channel({call})\n"
    )
    model = train(extensions="!obj:other.Top {}")
    assert model.monitor.channels["top"].val_record == pytest.approx([np.load("X.npy").max()] * 3)


def test_the_helpers(monkeypatch):
    monkeypatch.setenv("PLACE", "made")
    run_old_code("""
        import pytest, theano
        from pylearn2.datasets import DenseDesignMatrix
        from pylearn2.format.target_format import OneHotFormatter
        from pylearn2.space import Conv2DSpace
        from pylearn2.utils import safe_zip, serial, string_utils
        from pylearn2.utils.rng import make_np_rng
        from theano.compat.six import iteritems
        from theano.compat.six.moves import cPickle, xrange

        assert string_utils.preprocess("${PLACE}/$PLACE") == "made/$PLACE"
        with pytest.raises(ValueError, match="NOWHERE"):
            string_utils.preprocess("${NOWHERE}")
        with pytest.raises(ValueError):
            safe_zip([1], [1, 2])
        with pytest.raises(IOError):
            serial.load("missing.pkl")
        assert make_np_rng(None, [1, 2], "rand").rand() == np.random.RandomState([1, 2]).rand()
        assert make_np_rng(which_method="rand").rand() == np.random.RandomState(42).rand()
        assert list(iteritems({1: 2})) == [(1, 2)] and xrange is range and cPickle.loads
        labels, format = np.array([[0, 2]]), OneHotFormatter(3).format
        assert format(labels).tolist() == [[[1, 0, 0], [0, 0, 1]]]
        assert format(labels, "concatenate").tolist() == [[1, 0, 0, 0, 0, 1]]
        assert format(labels, "merge").tolist() == [[1, 0, 1]]

        images = np.arange(24.).reshape(2, 2, 3, 2)
        serial.save("${PLACE}/100%(a)s.pkl", DenseDesignMatrix(topo_view=images, y=np.array([3, 1])))
        data = serial.load("${PLACE}/100%(a)s.pkl")
        assert (next(data.iterator(batch_size=2)).astype(int) == images.transpose(0, 3, 1, 2).reshape(2, 12)).all()
        assert (data.iterator("sequential", 2, topo=True, targets=True).next()[0] == images).all()
        assert (data.get_batch_topo(2) == images).all() and data.view_shape() == (2, 3, 2)
        assert (data.get_design_matrix(images) == data.X).all()
        data.convert_to_one_hot(min_class=1)
        assert data.y.tolist() == [[0, 0, 1], [1, 0, 0]] and data.data_specs[0].components[1].dim == 3
        assert Conv2DSpace((2, 3), 1).get_origin_batch(4).transpose([3, 0, 1, 2]).shape == (1, 4, 2, 3)

        theano.config.floatX = "float64"
        assert np.zeros(1, "float32").astype(data.X_space.dtype).dtype == "float64"
        assert np.cast[theano.config.floatX](1).dtype == np.float == next(data.iterator(batch_size=1)).dtype
    """)


def test_a_script_runs_as_it_is_and_finds_its_checkout(monkeypatch, capsys):
    from learnkit.compat.__main__ import main

    script = Path("pylearn2/scripts/make.py")
    script.parent.mkdir(parents=True)
    script.write_text(
        "import sys, pylearn2\nfrom pylearn2.utils import serial\n"
        "serial.save(pylearn2.__path__[0] + '/scripts/out.pkl', sys.argv[1:])\nxrange(3)\n"
    )
    monkeypatch.setattr(sys, "argv", ["compat", str(script), "--flag"])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert learnkit.load(script.with_name("out.pkl")) == ["--flag"]
    assert "make.py:4: This is Python 2" in capsys.readouterr().err


HEAD = "import theano.tensor as T\nfrom mine import *\nfrom pylearn2.costs.cost import *\n"
COST = "class It(DefaultDataSpecsMixin, Cost):\n  def expr(self, model, data):\n    return %s  # here\n"
DATASET = "class It(Dense):\n  def __init__(self):\n    %s  # here\n"
EXTENSION = "class It(TrainExtension):\n  def on_monitor(self, model, *rest):\n    %s  # here\n"
TO_PORT = [
    ("check", "dataset", "print 'hello'  # here", "Python 2"),
    # From Python 3.14 on, this is a list of exceptions.
    *[("check", "dataset", "try: pass\nexcept IOError, e: pass  # here", "Python 2")] * (sys.version_info < (3, 14)),
    ("check", "dataset", "raise ValueError, 'no'  # here", "Python 2"),
    ("check", "dataset", "import cPickle  # here", "Python 2.*pickle in place of cPickle"),
    ("check", "dataset", "from itertools import izip  # here", "Python 2.*zip in place of izip"),
    ("check", "dataset", "X = T.matrix()  # here", "theano.tensor.matrix.*Theano graphs"),
    ("check", "cost", COST % "T.nnet.sigmoid(data).sum()", "theano.tensor.nnet.sigmoid.*Theano graphs"),
    ("train", "cost", COST % "data.dimshuffle(0, 'x')", "Theano's variables had dimshuffle"),
    ("train", "dataset", DATASET % "xrange(3)", "Python 2.*range in place of xrange"),
    ("train", "dataset", DATASET % "sharedX(0.)", "sharedX.*Theano graphs"),
    ("train", "dataset", DATASET % "PatchViewer()", "PatchViewer.*learnkit plot"),
    ("check", "dataset", "class It(theano.gof.Op): pass  # here", "theano.gof.Op.*Theano graphs"),
    ("train", "extensions", EXTENSION % "model.monitor.channels.values()[0]", "Python 2.*list"),
    ("train", "extensions", EXTENSION % "model.monitor.channels.iteritems()", "Python 2.*items"),
    ("train", "extensions", EXTENSION % "model.get_input_space().make_theano_batch()", "served Theano"),
    (
        "train",
        "dataset",
        "class Rows:\n  def __iter__(self): return self\n  def next(self): pass  # here\n"
        "class It(Dense):\n  def iterator(self, *args, **kwargs): return Rows()",
        "Python 2.*__next__",
    ),
]


@pytest.mark.parametrize(("verb", "part", "code", "message"), TO_PORT, ids=[each[3] for each in TO_PORT])
def test_code_to_port_gets_its_file_and_line_and_the_guide(command, verb, part, code, message):
    Path("other.py").write_text(text := HEAD + code)
    status, _, err = command(verb, write_config(**{part: "!obj:other.It {}"}))
    line = text[: text.index("# here")].count("\n") + 1
    assert status == 2 and re.search(rf"other\.py:{line}: .*{message}.*docs/pylearn2\.rst", err), err


def test_a_theano_layer_is_refused_though_its_module_serves_for_the_rest(command):
    status, _, err = command("check", write_config(layer="!obj:mine.TheanoLayer"))
    assert status == 2 and re.search(r"mine\.py:\d+: theano\.tensor\.dot", err)


def test_any_other_error_keeps_its_traceback():
    Path("other.py").write_text(HEAD + DATASET % "1 / 0")
    with pytest.raises(ZeroDivisionError):
        train(dataset="!obj:other.It {}")


MODERN = """
import torch
from learnkit.datasets import DefaultViewConverter, DenseDesignMatrix
from learnkit.layers import Tanh
from tests.helpers import blobs

class View(DefaultViewConverter):
    def get_converter(self, space):
        return lambda rows: super(View, self).get_converter(space)(-rows)

class Data(DenseDesignMatrix):
    def __init__(self):
        self.data_specs = "a note of its own"
        super().__init__(blobs(30, 4).X, y=blobs(30, 4).y, y_labels=3, view_converter=View((2, 2, 1)))

    def get_value(self):
        return next(self.iterator(batch_size=1))[0]

    def peek(self):
        return self.get_value()

class Weighted(Tanh):
    def set_input_space(self, space):
        super().set_input_space(space)
        self.register_buffer("cost_matrix", torch.ones(5))
        self.transformer = torch.nn.Tanh()

    def fprop(self, state_below):
        return self.transformer(super().fprop(state_below)) * self.cost_matrix
"""


def test_a_modern_project_is_the_same_after_an_old_one(graphs):
    Path("other.py").write_text(MODERN)
    parts = {"dataset": "!obj:other.Data {}", "layer": "!obj:other.Weighted"}
    before = train("algorithm.engine=compiled", **parts)
    train(extensions="!obj:mine.Watch {}")
    run = learnkit.load_train_file(write_config(**parts), overrides=["algorithm.engine=compiled"])
    run.main_loop()
    assert_same_run(run.model, before)
    assert [function.why_eager for function in run.algorithm.engine.functions.values()] == [None, None]
    assert isinstance(run.dataset.peek(), torch.Tensor) and run.dataset.data_specs == "a note of its own"
    images = run.dataset.iterator(batch_size=30, data_specs=(learnkit.spaces.Conv2DSpace((2, 2), 1), "features"))
    np.testing.assert_allclose(next(images).reshape(30, 4), -run.dataset.X, rtol=1e-6)
    assert not any(vars(parameter) for parameter in run.model.get_params())


def test_a_trusted_pickle_with_a_class_of_the_users_leaves_no_hook():
    Path("other.py").write_text("from pylearn2.models.mlp import MLP\nclass Mine(MLP): pass\n")
    Path("own.pkl").write_bytes((SAMPLES / "mlp.pkl").read_bytes().replace(b"pylearn2.models.mlp\nMLP", b"other\nMine"))
    sys.path.append(str(Path.cwd()))
    assert type(learnkit.load("own.pkl", trusted=True)).__name__ == "Mine"
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("pylearn2")


def test_a_script_finds_a_saved_models_weights_in_the_old_places():
    shutil.copy(SAMPLES / "mlp.pkl", ".")
    script = run_old_code("""
        from pylearn2.utils import logger, serial
        logger.configure_custom(debug=True)
        model = serial.load("mlp.pkl")
        names = [parameter.name for parameter in model.get_params()]
        [W] = model.layers[1].transformer.get_params()
    """)
    assert script["names"] == ["h0_W", "h0_b", "h1_W", "h1_b", "softmax_W", "softmax_b"]
    assert script["W"] is script["model"].get_parameter("h1.W")


def test_an_old_dataset_that_holds_itself_is_saved():
    learnkit.save("data.pkl", {"train": learnkit.load_yaml("!obj:mine.Dense {}")})
    loaded = learnkit.load("data.pkl")["train"]
    assert loaded.args["self"] is loaded and len(loaded) == 30


def test_a_preprocessor_may_derive_from_the_examplewise_one():
    Path("other.py").write_text(
        "from pylearn2.datasets.preprocessing import ExamplewisePreprocessor\n"
        "class Double(ExamplewisePreprocessor):\n"
        "    def apply(self, dataset, can_fit=False): dataset.X = dataset.X * 2\n"
    )
    np.testing.assert_allclose(learnkit.load_yaml(REFERENCE % "!obj:other.Double {}").X, 2 * np.load("X.npy"))
