"""Devices and mixed precision. The logic around a GPU is tested on the CPU; tests of a real one skip without it."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import learnkit
from learnkit import InputError
from learnkit._support.torch_private import DispatchMode
from learnkit.costs import Default, Dropout
from learnkit.datasets import resident
from learnkit.datasets.subset import Subset
from learnkit.engine import Settings, cuda_graph, devices, use_settings
from learnkit.extensions import Cosine, Schedule
from learnkit.rules import Adam, Momentum, StepClipping
from tests.helpers import CONFIGS, assert_close_records, assert_same_run, blobs, records, run_in_pieces, small_run

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
DIGITS = ["train", CONFIGS / "digits_mlp.yaml", "--set", "algorithm.termination_criterion.max_epochs=3", "--run-dir"]
META = torch.device("meta")


@pytest.fixture
def machine(monkeypatch):
    """Call it with the GPUs to pretend to have, and those of them that fail. It returns a list of those tried."""

    def pretend(present, broken=()):
        def find_fault(gpu):
            tried.append(name := "cuda:0" if str(gpu) == "cuda" else str(gpu))
            return "it is busy" if name in broken else None

        tried = []
        monkeypatch.setattr(devices, "list_devices", lambda: ["cpu", *present])
        monkeypatch.setattr(devices, "_find_fault", find_fault)
        monkeypatch.setattr(devices, "_faults", {})
        return tried

    return pretend


@pytest.mark.parametrize(
    ("present", "broken", "name", "processes", "expected"),
    [
        ([], [], "auto", 1, "cpu"),
        (["cuda:0", "cuda:1"], [], "auto", 1, "cuda"),
        (["cuda:0", "cuda:1"], [], "auto", 2, "cuda:1"),
        (["cuda:0"], [], "cpu", 2, "cpu"),
        (["mps"], [], "auto", 1, "mps"),
        (["mps"], [], "auto", 2, "cpu"),
        (["cuda:0"], [], "cuda:1", 1, "no device 'cuda:1'. It has cpu, cuda:0"),
        ([], [], "mps", 1, "no device 'mps'"),
        (["cuda:0"], [], "auto", 2, "2 processes need a CUDA GPU each"),
        (["cuda:0"], ["cuda:0"], "auto", 1, "cpu"),
        (["cuda:0", "cuda:1"], ["cuda:0"], "auto", 1, "cuda:1"),
        (["mps"], ["mps"], "auto", 1, "cpu"),
        (["mps"], ["mps"], "mps", 1, "cannot use mps: it is busy. Train with --device cpu"),
        (["cuda:0", "cuda:1"], ["cuda:1"], "auto", 2, "cannot use cuda:1: it is busy"),
    ],
)
def test_the_choice_of_a_device(present, broken, name, processes, expected, machine, monkeypatch):
    machine(present, broken)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    monkeypatch.setenv("LOCAL_RANK", str(processes - 1))
    if " " in expected:
        with pytest.raises(InputError, match=expected):
            devices.resolve_device(name)
    else:
        assert str(devices.resolve_device(name)) == expected


def test_a_gpu_that_was_passed_over_stays_so_unless_it_is_named(machine, caplog):
    tried = machine(["cuda:0"], broken := ["cuda:0"])
    assert (devices.resolve_device("auto", probe=False).type, tried) == ("cuda", [])
    assert devices.resolve_device("auto").type == "cpu"
    broken.clear()
    assert devices.resolve_device("auto").type == "cpu"
    assert (tried, len(caplog.messages)) == (["cuda:0"], 1)
    assert devices.resolve_device("cuda").type == "cuda"


def test_a_run_leaves_alone_the_generator_of_a_gpu_that_was_passed_over(machine, monkeypatch):
    machine(["cuda:0"], ["cuda:0"])
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda: pytest.fail("The GPU was asked for its generator."))
    with use_settings(Settings(device="auto")):
        small_run().main_loop()


class HostReads(DispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += torch.Tag.data_dependent_output in func.tags
        return func(*args, **kwargs or {})


def busy_run(rows=40, **options):
    rule = [StepClipping(threshold=1.0), Adam(), Momentum(learning_rate=0.5, momentum=0.5)]
    usual = {"learning_rule": rule, "monitoring_dataset": blobs(rows), "dataset": blobs(rows), "cost": Dropout()}
    return small_run(extensions=[Schedule("learning_rate", Cosine(50), by="batch")], **usual | options)


def test_no_value_is_read_for_each_batch():
    counts = []
    for rows in (40, 160):
        with HostReads() as reads:
            busy_run(rows, engine="eager").main_loop()
        counts.append(reads.count)
    assert counts[0] == counts[1] > 0


@pytest.fixture
def room(monkeypatch):
    monkeypatch.setattr(resident, "count_free_bytes", lambda device: 10_000)


def deliver(dataset, **options):
    batches = dataset.iterator("shuffled_sequential", 7, rng=0, **options)
    batches.deliver_to(META)
    return batches


def swap_two_values(X):
    X[197, [0, 1]] = X[197, [1, 0]]


@pytest.mark.parametrize("width", [5, 12_000], ids=["in one piece", "in several"])
def test_resident_data_gives_the_datasets_rows_and_follows_changes(width, monkeypatch):
    monkeypatch.setattr(resident, "_BYTES_AT_A_TIME", 1 << 20)
    monkeypatch.setattr(resident, "count_free_bytes", lambda device: 10**9)
    monkeypatch.setattr(resident, "place", lambda values, device: values.clone())
    whole, indices = blobs(200, width), np.array([5, 0, 70])
    part = Subset(Subset(whole, np.arange(200)[::-1]), np.arange(2, 200, 2))  # Its first row is row 197.
    sources = ["features", "targets"]
    changes = [
        lambda X: None,
        lambda X: X[57].fill(0),
        lambda X: np.copyto(X, X[::-1]),
        lambda X: np.copyto(X, X[:, ::-1]),
        swap_two_values,
    ]
    for change in changes:
        change(whole.X)
        copy = resident.keep_on_device([part.get_storage(source) for source in sources], torch.device("cpu"))
        np.testing.assert_equal([each.numpy() for each in copy.get(indices)], part.get(sources, indices))


@pytest.mark.usefixtures("room")
def test_data_that_fits_is_held_once_and_freed_with_its_dataset(monkeypatch):
    monkeypatch.setattr(resident, "_copies", {})
    dataset = blobs()
    batches = [*deliver(dataset), *deliver(Subset(dataset, np.arange(20)))]
    assert {part.device for batch in batches for part in batch} == {META}
    assert [len(X) for X, _ in batches] == [7] * 5 + [5] + [7, 7, 6]
    assert len(resident._copies) == 2
    del dataset
    gc.collect()
    assert not resident._copies


@pytest.mark.usefixtures("room")
@pytest.mark.parametrize(("rows", "batches"), [(2000, None), (40, 1)])
def test_data_that_is_too_large_or_hardly_used_is_sent_as_needed(rows, batches, monkeypatch):
    monkeypatch.setattr(resident, "_copies", {})
    dataset = blobs(rows)
    assert {part.device for batch in deliver(dataset, num_batches=batches) for part in batch} == {META}
    assert not resident._copies


@pytest.fixture
def imitated_graphs(monkeypatch, graphs):
    """Like a CUDA graph, the imitation runs nothing as it captures, and then always uses the same tensors."""
    captures = []

    def capture(run):
        outputs = []
        captures.append(run)

        def replay():
            results = run()
            outputs.extend(torch.empty_like(result) for result in results[len(outputs) :])
            for output, result in zip(outputs, results, strict=True):
                output.copy_(result)

        return replay, outputs

    monkeypatch.setattr(cuda_graph, "capture", capture)
    monkeypatch.setattr("learnkit.engine.function.suits_cuda_graph", lambda recording: True)
    return captures


def test_captured_steps_get_each_batch_and_each_rate(imitated_graphs):
    runs = [busy_run(engine=engine) for engine in ("compiled", "eager")]
    for run in runs:
        run.main_loop()
    assert len(imitated_graphs) == 2
    assert_same_run(runs[0].model, runs[1].model)


def test_a_graph_is_captured_again_when_its_state_moves_and_its_outputs_last(imitated_graphs):
    state = torch.ones(2)
    program = cuda_graph.Captured(lambda tensors: [tensors[0] * tensors[1]], fixed=1)
    results = [program([state, torch.full((2,), factor)])[0] for factor in (1.0, 2.0, 3.0)]
    moved = torch.full((2,), 10.0)
    results += [program([moved, torch.full((2,), factor)])[0] for factor in (1.0, 2.0)]
    assert ([float(result[0]) for result in results], len(imitated_graphs)) == ([1, 2, 3, 10, 20], 2)


class SeesProducts(Default):
    def expr(self, model, data):
        value = super().expr(model, data)
        self.dtypes[model.training] = model.h0(data[0]).dtype, value.dtype
        return value


def test_mixed_precision_is_for_the_products_of_training_alone():
    SeesProducts.dtypes = {}
    with use_settings(Settings(mixed_precision=True)):
        small_run(cost=SeesProducts(), monitoring_dataset=blobs()).main_loop()
    assert SeesProducts.dtypes == {True: (torch.bfloat16, torch.float32), False: (torch.float32, torch.float32)}


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_bfloat16_learns_nearly_the_same_and_resumes_as_it_began(command, engine):
    command(*DIGITS, "single")
    command(*DIGITS, "whole", "--dtype", "bfloat16", "--engine", engine)
    command(
        *DIGITS,
        "run",
        "--dtype",
        "bfloat16",
        "--engine",
        engine,
        "--set",
        "algorithm.termination_criterion.max_epochs=1",
    )
    assert command(*DIGITS, "run", "--resume").status == 0
    summary = json.loads(Path("run/run.json").read_text())
    assert (summary["dtype"], summary["engine"]) == ("bfloat16", engine)
    mixed, single = learnkit.load("run/model.pkl"), learnkit.load("single/model.pkl")
    assert_same_run(mixed, learnkit.load("whole/model.pkl"))
    assert mixed.get_param_vector().dtype == np.float32
    assert 1e-4 < np.abs(mixed.get_param_vector() - single.get_param_vector()).max() < 0.1


@needs_gpu
@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize("free_bytes", [0, 10**9])
def test_a_gpu_computes_what_the_cpu_does(engine, free_bytes, float64, monkeypatch):
    monkeypatch.setattr(resident, "count_free_bytes", lambda device: free_bytes)
    results = []
    for device in ("cuda", "cpu"):
        with use_settings(Settings(engine, device)):
            (run := busy_run(cost=Default())).main_loop()
        assert (run.model.h0.W.device.type, run.algorithm.ran_compiled()) == (device, engine == "compiled")
        results.append(records(run.model))
    assert_close_records(*results, 1e-9)


@needs_gpu
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_a_gpu_resumes_exactly(engine):
    with use_settings(Settings(engine, "cuda")):
        (whole := busy_run()).main_loop()
        assert_same_run(run_in_pieces(busy_run, [3, 6]).model.cpu(), whole.model.cpu())
