import errno
import importlib
import io
import os
import pickle
import pickletools
import resource
import signal
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import learnkit
from learnkit import InputError, RunError
from learnkit._support.atomic import prepare_to_write
from learnkit.analysis import inspect_model
from learnkit.layers import Softmax, Tanh
from learnkit.models import MLP, Model
from learnkit.storage import pickler, read_checkpoint
from learnkit.storage.checkpoint import write_checkpoint
from learnkit.storage.snapshot import Omitted, Part, Shared
from tests.helpers import CONFIGS, assert_same_run, blobs, small_mlp, small_run


@pytest.fixture
def trained():
    run = small_run(1, monitoring_dataset=blobs(), train={"run_dir": "run"})
    run.main_loop()
    return run.model


def list_globals(path):
    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    found = set()
    Spy(io.BytesIO(Path(path).read_bytes())).load()
    return found


def test_it_opens_both_ways_with_its_records(trained):
    for model in (
        learnkit.load("run/model.pkl"),
        pickle.loads(Path("run/model.pkl").read_bytes()),
        learnkit.load("run"),
    ):
        assert_same_run(model, trained)
        assert (type(model), model.monitor.model, model.layers[0], model.training) == (MLP, model, model.h0, False)
        np.testing.assert_equal(learnkit.predict(model, blobs().X), learnkit.predict(trained, blobs().X))


def test_it_names_public_paths_only_and_holds_no_private_attribute(trained):
    for module, name in list_globals("run/model.pkl"):
        if not module.startswith("numpy"):
            assert module.count(".") == 1
            assert name in importlib.import_module(module).__all__
    texts = [value for _, value, _ in pickletools.genops(Path("run/model.pkl").read_bytes()) if isinstance(value, str)]
    assert [text for text in texts if text.startswith("_") and text != "_reconstruct"] == []


def test_it_holds_the_datasets_yaml_and_none_of_its_data():
    overrides = ["model.layers.0.dim=2", "model.layers.1.init_bias_target_marginals=*train"]
    run = learnkit.load_train_file(CONFIGS / "digits_mlp.yaml", overrides=overrides)
    run.setup()
    learnkit.save("deep/folder/model.pkl", run.model)
    assert os.path.getsize("deep/folder/model.pkl") < run.dataset.X.nbytes / 10
    np.testing.assert_equal(
        learnkit.load_yaml(learnkit.load("deep/folder/model.pkl").dataset_yaml_src).X, run.dataset.X
    )


MODULE = """
import torch
from learnkit.models import Model

class Mine(Model):
    def __init__(self, inner=None):
        self.inner, self.norm, self._scale = inner or torch.nn.Linear(5, 3), torch.nn.BatchNorm1d(3), 2.0
        self.tied = self.norm.weight
        self.frozen = torch.nn.Parameter(torch.ones(1, dtype=torch.bfloat16), requires_grad=False)

    def fprop(self, X):
        return self.norm(self.inner(X)) * self._scale
"""


@pytest.fixture
def mine():
    Path("mine.py").write_text(MODULE)
    yield learnkit.load_yaml("!obj:mine.Mine {}")
    sys.modules.pop("mine", None)


def test_a_users_model_comes_back_whole(mine):
    X = torch.rand(4, 5)
    mine(X)
    learnkit.save("mine.pkl", mine)
    loaded = learnkit.load("mine.pkl")
    assert loaded(X).equal(mine.eval()(X))
    assert (loaded.tied is loaded.norm.weight, loaded.frozen.requires_grad) == (True, False)
    assert loaded.frozen.dtype == torch.bfloat16


def test_a_module_from_a_config_comes_back_as_it_is(mine):
    text = "!obj:torch.nn.Sequential [!obj:torch.nn.Conv1d {in_channels: 1, out_channels: 2, kernel_size: 3}]"
    model = learnkit.load_yaml(f"!obj:mine.Mine {{inner: {text}}}")
    model.inner[0].bias.requires_grad_(False).fill_(7)
    learnkit.save("mine.pkl", model)
    before = torch.get_rng_state()
    loaded = learnkit.load("mine.pkl").inner[0]
    assert (loaded.bias.tolist(), loaded.bias.requires_grad, loaded.kernel_size) == ([7, 7], False, (3,))
    assert loaded.weight.equal(model.inner[0].weight)
    assert torch.get_rng_state().equal(before)


def test_a_users_class_needs_its_module_imported_but_inspect_does_not(mine, command):
    learnkit.Monitor.get_monitor(mine).add_channel("answer", 42.0)
    mine.monitor()
    learnkit.save("mine.pkl", mine)
    del sys.modules["mine"]
    with pytest.raises(InputError, match=r"names mine\.Mine.*--import mine"):
        learnkit.load("mine.pkl")
    facts = inspect_model("mine.pkl")
    assert (facts["missing_classes"], facts["channels"]["answer"]["last"]) == (["mine.Mine"], 42)
    assert {"name": "inner.weight", "shape": [3, 5]}.items() <= facts["parameters"][2].items()
    assert "mine" not in sys.modules
    assert "was not loaded" in command("inspect", "mine.pkl").out
    assert "was not loaded" not in command("inspect", "mine.pkl", "--import", "mine").out
    del sys.modules["mine"]
    assert type(learnkit.load("mine.pkl", trusted=True)).__name__ == "Mine"


def test_what_cannot_be_pickled_is_named():
    class Local(Model):
        pass

    model = small_mlp()
    model.h0.numbers = (number for number in range(3))
    with pytest.raises(InputError, match=r"Cannot save a\.pkl\. Tanh\.numbers cannot be stored .*generator"):
        learnkit.save("a.pkl", model)
    with pytest.raises(InputError, match=r"Cannot save b\.pkl.*Local.*top level"):
        learnkit.save("b.pkl", Local())
    assert os.listdir() == []


def call(module, name, *arguments):
    """A pickle that calls ``module.name`` with text arguments."""
    texts = [pickle.SHORT_BINUNICODE + bytes([len(text)]) + text.encode() for text in (module, name, *arguments)]
    body = [*texts[:2], pickle.STACK_GLOBAL, pickle.MARK, *texts[2:], pickle.TUPLE, pickle.REDUCE, pickle.STOP]
    return b"\x80\x04" + b"".join(body)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("os", "mkdir"),
        ("builtins", "eval"),
        ("builtins", "getattr"),
        ("torch", "load"),
        ("torch.fx", "GraphModule"),
        ("numpy", "load"),
        ("numpy", "ndarray.tofile"),
        ("learnkit._support.atomic", "os.mkdir"),
        ("learnkit.storage", "prepare_to_write"),
        ("learnkit", "load_yaml"),
        ("learnkit.models", "MLP.__init__.__globals__"),
        ("torch.nn", "modules.module.torch.os.mkdir"),
        ("this", "s"),
    ],
)
def test_anything_else_is_refused_by_name_before_it_runs(module, name):
    Path("bad.pkl").write_bytes(call(module, name, "made"))
    with pytest.raises(InputError, match=f"names {module}.{name}"):
        learnkit.load("bad.pkl")
    assert (os.listdir(), "this" in sys.modules) == (["bad.pkl"], False)


def test_an_allowed_class_can_be_neither_called_nor_changed():
    for content in [
        call("learnkit.datasets", "Digits", "train"),
        b"(Vtrain\nilearnkit.datasets\nDigits\n.",
        b"\x80\x02clearnkit.layers\nTanh\nN}Vusual_init\nVhe\ns\x86b.",
    ]:
        Path("bad.pkl").write_bytes(content)
        with pytest.raises(InputError, match=r"not allowed|change a class"):
            learnkit.load("bad.pkl")
    assert Tanh.usual_init == "glorot"


def test_trust_lifts_the_list():
    Path("mine.pkl").write_bytes(call("os", "mkdir", "made"))
    learnkit.load("mine.pkl", trusted=True)
    assert Path("made").is_dir()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "It is empty"),
        (b"epoch,loss\n1,2\n", "not a learnkit model file"),
        (b"PK\x03\x04" + bytes(100), "not a learnkit model file"),
        (b"\x80\x05\x96" + (2**60).to_bytes(8, "little"), "damaged"),
    ],
)
def test_a_foreign_file_gets_one_sentence(content, message):
    Path("a.pkl").write_bytes(content)
    with pytest.raises(InputError, match=f"Cannot open a.pkl. .*{message}"):
        learnkit.load("a.pkl")
    with pytest.raises(InputError, match="not a learnkit checkpoint"):
        read_checkpoint("a.pkl")


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(pickler, "FORMAT", 99)
        newer.setattr("learnkit.storage.checkpoint.FORMAT", 99)
        learnkit.save("a.pkl", small_mlp())
        write_checkpoint("a.safetensors", {})
    for read in (
        learnkit.load,
        lambda path: pickle.loads(Path(path).read_bytes()),
        lambda _: read_checkpoint("a.safetensors"),
    ):
        with pytest.raises(InputError, match="format 99, from a newer learnkit"):
            read("a.pkl")


def describe(snapshot):
    with torch._tensor_str.printoptions(precision=17, threshold=10**6), np.printoptions(precision=17, threshold=10**6):
        return repr(snapshot)


def damage(content, file):
    """Makes ``file`` every truncation of ``content``, then seeded copies with a few bytes changed."""
    file.write_bytes(content)
    for length in reversed(range(len(content))):
        yield os.truncate(file, length)
    rng = np.random.RandomState(0)
    for trial in range(600):
        changed = np.frombuffer(content, np.uint8).copy()
        places = rng.randint(len(content), size=1 + trial % 4)
        if trial % 3 == 0:  # The marks by which a file is recognised.
            places = np.append(places, [rng.randint(40), -1 - rng.randint(48)])
        changed[places] ^= rng.randint(1, 256, size=len(places)).astype(np.uint8)
        file.unlink()
        yield file.write_bytes(changed.tobytes())


@pytest.mark.parametrize("name", ["model.pkl", "checkpoint.safetensors"])
def test_a_damaged_file_gives_the_clear_error_or_the_right_contents(name):
    small_run(1, MLP([Softmax(3)], nvis=5), train={"run_dir": "run"}).main_loop()
    read = {"model.pkl": lambda path: learnkit.load(path).state_dict()}.get(name, read_checkpoint)
    expected, refused = describe(read(f"run/{name}")), 0
    for _ in damage(whole := Path("run", name).read_bytes(), Path("damaged")):
        try:
            assert describe(read("damaged")) == expected
        except InputError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(whole) + 550


def test_a_checkpoint_keeps_every_kind_of_value():
    weights = torch.arange(6.0).view(2, 3)
    snapshot = {
        "views": [weights, weights.T, weights, weights[:0], torch.tensor(True), weights.bfloat16(), weights * 1j],
        "arrays": (np.arange(3, dtype=">u4"), np.zeros(()), np.float32(0.1), np.int64(3)),
        "part": Part("Mine", {Shared("model"): Omitted, (1, "a"): {2: frozenset({3})}}),
        "plain": [None, True, 2**80, 0.1, float("inf"), 1j, "é\ud800", b"\xff", {4}],
    }
    write_checkpoint("a.safetensors", snapshot)
    snapshot["arrays"] = (np.arange(3, dtype="u4"), *snapshot["arrays"][1:])
    assert describe(read_checkpoint("a.safetensors")) == describe(snapshot)


def test_numpys_own_texts_come_back_from_a_checkpoint():
    write_checkpoint("a.safetensors", {"names": [*np.array(["cat"]), *np.array([b"dog"])]})
    assert read_checkpoint("a.safetensors") == {"names": ["cat", b"dog"]}


def test_a_checkpoint_holds_views_of_one_storage_and_gets_the_usual_mode():
    whole = torch.arange(6.0)
    snapshot = {"whole": whole, "same": whole.detach(), "part": whole[1:4], "empty": whole[:0]}
    write_checkpoint("a.safetensors", snapshot)
    torch.testing.assert_close(read_checkpoint("a.safetensors"), snapshot)
    Path("plain").touch()
    assert os.stat("a.safetensors").st_mode == os.stat("plain").st_mode
    os.chmod("a.safetensors", 0o640)
    write_checkpoint("a.safetensors", snapshot)
    assert os.stat("a.safetensors").st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("free", "reason"), [(0, "the disk is full"), (10**9, ".*too large.*")])
def test_a_checkpoint_that_runs_out_of_room_leaves_the_previous_one(monkeypatch, free, reason):
    write_checkpoint("a.safetensors", {"epoch": 1})
    monkeypatch.setattr("shutil.disk_usage", lambda path: types.SimpleNamespace(free=free))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(RunError, match=rf"Could not write a\.safetensors: {reason}\. The previous file is whole"):
            write_checkpoint("a.safetensors", {"weights": torch.zeros(3 * 10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(), read_checkpoint("a.safetensors")) == (["a.safetensors"], {"epoch": 1})


def test_what_a_killed_writer_left_is_cleared():
    Path(".a.safetensors.1.partial").mkdir()
    Path(".a.safetensors.1.partial/.tmp123456").touch()
    Path(".a.safetensors.2.partial").touch()
    prepare_to_write("a.safetensors")
    assert os.listdir() == []


def test_a_write_that_runs_out_of_room_leaves_the_previous_file(monkeypatch):
    learnkit.save("a.pkl", small_mlp())
    before, limits = Path("a.pkl").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(RunError, match=r"Could not write a\.pkl.*The previous file is whole"):
            learnkit.save("a.pkl", nn.Linear(2000, 2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)

    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(RunError, match="the disk is full"):
        learnkit.save("a.pkl", nn.Linear(2, 2))
    assert (os.listdir(), Path("a.pkl").read_bytes()) == (["a.pkl"], before)
