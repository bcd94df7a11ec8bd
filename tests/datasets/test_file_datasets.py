"""CSV, NumPy and HDF5 files, loaded and streamed."""

import os
import shutil
import threading
from pathlib import Path
from typing import get_args

import h5py
import numpy as np
import pytest
import torch

import learnkit
from learnkit.datasets import (
    AugmentedDataset,
    Binarizer,
    CombinedDataset,
    CSVDataset,
    DenseDesignMatrix,
    H5PYDataset,
    HDF5Dataset,
    IterationMode,
    NpyDataset,
    NpzDataset,
    Pipeline,
    ShuffleAndSplit,
    Standardize,
    file_arrays,
    iterator,
)
from learnkit.errors import InputError, RunError
from learnkit.spaces import CompositeSpace, Conv2DSpace, IndexSpace, VectorSpace
from tests.helpers import assert_same_run, blobs, run_in_pieces, small_run

IMAGES = np.random.RandomState(0).rand(23, 4, 3, 2).astype(np.float32)
LABELS = np.arange(23) % 5
SPECS = CompositeSpace([Conv2DSpace((4, 3), 2), VectorSpace(5)]), ("features", "targets")
BATCH_LAST = ("c", 0, 1, "b")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these few rows take several reads."""
    monkeypatch.setattr(iterator, "_BLOCK_BATCHES", 2)
    monkeypatch.setattr(file_arrays, "_BLOCK_BYTES", 500)


def write_hdf5(options=None, file_options=None, **arrays):
    with h5py.File("data.h5", "w", **(file_options or {})) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **(options or {}))
    return "data.h5"


def write_fuel(splits, **arrays):
    """``splits`` maps a split and a source to (start, stop) or to a list of rows."""
    fields = [("split", "S8"), ("source", "S16"), ("start", "i8"), ("stop", "i8"), ("indices", h5py.ref_dtype)]
    entries = []
    with h5py.File(write_hdf5(**arrays), "a") as file:
        for split, sources in splits.items():
            for source in arrays:
                rows, ends, listed = sources.get(source), (0, 0), h5py.Reference()
                if isinstance(rows, list):
                    ends, listed = (-1, -1), file.create_dataset(f"{split}_{source}_rows", data=rows).ref
                elif rows:
                    ends = rows
                entries.append((split, source, *ends, listed, rows is not None, "."))
        file.attrs["split"] = np.array(entries, [*fields, ("available", bool), ("comment", "S1")])
    return "data.h5"


def from_npy(images):
    np.save("X.npy", images)
    np.save("y.npy", LABELS)
    return NpyDataset("X.npy", "r+", "y.npy")


def from_hdf5(images=IMAGES, options=None, file_options=None, **kwargs):
    return HDF5Dataset(write_hdf5(options, file_options, X=images, y=np.eye(5)[LABELS]), topo_view="X", y="y", **kwargs)


def from_sources(images, axes):
    spaces = [Conv2DSpace((4, 3), 2, axes=axes), IndexSpace(5)]
    return HDF5Dataset(write_hdf5(X=images, y=LABELS), sources=["X", "y"], spaces=spaces, aliases=SPECS[1])


def from_fuel():
    rows = {"features": (2, 25), "targets": (0, 23)}
    padded = np.concatenate([IMAGES[:2], IMAGES]).transpose(0, 3, 1, 2)
    return H5PYDataset(write_fuel({"train": rows}, features=padded, targets=LABELS[:, None].astype("u1")), "train")


STREAMS = {
    "npy": lambda: from_npy(IMAGES),
    "npy big-endian": lambda: from_npy(IMAGES.astype(">f4")),
    "npy by columns": lambda: from_npy(np.asfortranarray(IMAGES)),
    "hdf5": from_hdf5,
    "hdf5 loaded": lambda: from_hdf5(load_all=True),
    "hdf5 big-endian": lambda: from_hdf5(IMAGES.astype(">f4")),
    "hdf5 compressed": lambda: from_hdf5(options={"compression": "gzip", "chunks": True}, cache_size=1 << 20),
    "hdf5 with a user block": lambda: from_hdf5(file_options={"userblock_size": 512}),
    "hdf5 batch last": lambda: from_hdf5(IMAGES.transpose(3, 1, 2, 0), axes=BATCH_LAST),
    "hdf5 sources": lambda: from_sources(IMAGES, ("b", 0, 1, "c")),
    "hdf5 sources batch last": lambda: from_sources(IMAGES.transpose(3, 1, 2, 0), BATCH_LAST),
    "hdf5 sources with axes": lambda: HDF5Dataset(
        write_hdf5(X=IMAGES.transpose(3, 1, 2, 0), y=LABELS), sources=["X", "y"], aliases=SPECS[1], axes=BATCH_LAST
    ),
    "fuel": from_fuel,
}


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_a_stream_gives_the_batches_of_memory_in_every_mode_and_from_any_position(make):
    stream, memory = make(), DenseDesignMatrix(topo_view=IMAGES, y=LABELS, y_labels=5)
    files = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().iterdir()}
    for mode in get_args(IterationMode):
        for count, position in [(5, 0), (5, 3), (20 if mode.startswith("random") else None, 0)]:
            ours, theirs = (dataset.iterator(mode, 3, count, 7, SPECS) for dataset in (stream, memory))
            ours.position = position
            for batch, expected in zip(ours, list(theirs)[position:], strict=True):
                assert all(map(torch.equal, batch, expected))
    assert files == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().iterdir()}


@pytest.mark.parametrize(
    "wrap", [lambda raw: raw, Binarizer, lambda raw: AugmentedDataset(raw, 1), lambda raw: CombinedDataset({"a": raw})]
)
def test_reads_run_ahead_in_the_background_and_none_is_wasted(wrap, monkeypatch):
    def noting(reader, rows):
        if len(reader.shape) == 4:
            reads.append((threading.current_thread() is threading.main_thread(), rows.tolist()))
        return read(reader, rows)

    dataset, read, reads = wrap(from_hdf5(options={"chunks": True})).for_training(), file_arrays.SlicingReader.read, []
    threads = set(threading.enumerate())
    monkeypatch.setattr(file_arrays.SlicingReader, "read", noting)
    list(dataset.iterator("sequential", 3, data_specs=SPECS))

    assert [in_main for in_main, _ in reads] == [True] + [False] * (len(reads) - 1) and len(reads) >= 4
    assert [row for _, rows in reads for row in rows] == list(range(23))
    assert set(threading.enumerate()) == threads


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="threads serve on this system")
def test_the_system_is_asked_for_a_plain_files_next_rows_before_a_batch_is_handed_out(monkeypatch):
    dataset, asked, size = from_npy(IMAGES), [], IMAGES[0].nbytes
    header = os.path.getsize("X.npy") - IMAGES.nbytes
    monkeypatch.setattr(os, "posix_fadvise", lambda _, at, length, advice: asked.append((at - header, length)))
    next(dataset.iterator("sequential", 3, data_specs=SPECS))
    assert asked == [(0, 6 * size), (6 * size, 6 * size)]


def test_an_abandoned_epoch_leaves_no_thread_and_does_not_disturb_the_next():
    dataset, threads = from_hdf5(options={"chunks": True}), set(threading.enumerate())
    first, second = (dataset.iterator("shuffled_sequential", 2, rng=seed, data_specs=SPECS) for seed in (1, 2))
    mixed = [next(each)[0] for _ in range(5) for each in (first, second)]
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
    assert set(threading.enumerate()) == threads
    np.testing.assert_array_equal(torch.cat(mixed[1::2]), IMAGES[np.random.RandomState(2).permutation(23)[:10]])


def streamed_run():
    steps = Pipeline([ShuffleAndSplit(0, 0, 40), Standardize()])
    dataset = HDF5Dataset("data.h5", X="X", y="y", preprocessor=steps, fit_preprocessor=True)
    return small_run(3, dataset=dataset, batch_size=4, monitoring_dataset=dataset)


def test_a_streamed_run_resumes_exactly(caplog):
    write_hdf5(X=blobs().X, y=blobs().y)
    (whole := streamed_run()).main_loop()
    assert_same_run(run_in_pieces(streamed_run, [3, 14]).model, whole.model)
    assert "changed" not in caplog.text and "not saved" not in caplog.text


def test_resuming_reports_a_file_whose_data_has_changed_but_not_one_that_was_copied(caplog):
    write_hdf5(X=blobs().X, y=blobs().y)
    run_in_pieces(streamed_run, [])
    shutil.copyfile("data.h5", "copy.h5")
    os.utime("copy.h5", (0, 0))
    os.replace("copy.h5", "data.h5")
    for changed in (False, True):
        run = streamed_run()
        run.algorithm.termination_criterion.max_epochs += 1 + changed
        run.run_dir, run.resume = Path("run"), True
        run.main_loop()
        assert ("the dataset has changed: raw.X.checksum" in caplog.text) == changed
        os.remove("data.h5")
        write_hdf5(X=blobs().X[::-1], y=blobs().y)


def test_a_file_too_large_to_checksum_is_told_by_its_time(monkeypatch):
    monkeypatch.setattr(file_arrays, "_MOST_HASHED", 500)
    before = from_npy(IMAGES).X.state_dict()
    os.utime("X.npy", (0, 0))
    assert NpyDataset("X.npy", "r").X.state_dict() != before


def test_a_bad_value_in_a_stream_is_named_by_its_row_in_the_file():
    X = np.ones((23, 4))
    X[17, 2] = np.nan
    dataset = HDF5Dataset(write_hdf5(X=X), X="X", preprocessor=ShuffleAndSplit(0, 0, 23))
    with pytest.raises(InputError, match=r"'X' in data.h5: X\[17, 2\] is nan"):
        list(dataset.iterator("shuffled_sequential", 2))


def test_a_file_that_shrinks_is_an_error_and_not_zeros():
    dataset = from_npy(IMAGES)
    os.truncate("X.npy", 1500)
    with pytest.raises(RunError, match=r"Cannot read X\.npy: it ends too early"):
        list(dataset.iterator(batch_size=2))


def test_a_stream_is_indexed_like_an_array_and_refuses_to_be_saved():
    X = IMAGES.reshape(23, -1)
    dataset = HDF5Dataset(write_hdf5(X=X), X="X")
    for key in [3, -1, slice(2, 20, 3), [5, 5, 1], (slice(4), 2), (3, slice(2)), LABELS == 1, slice(0)]:
        np.testing.assert_array_equal(dataset.get_design_matrix()[key], X[key], strict=True)
    with pytest.raises(InputError, match="cannot be saved"):
        learnkit.save("dataset.pkl", dataset.raw)


def test_fuels_splits_can_be_listed_joined_cut_and_renamed():
    sources = {"image": np.arange(40.0).reshape(10, 2, 2), "fine": np.arange(10), "coarse": np.arange(10) // 5}
    splits = {
        "train": dict.fromkeys(sources, (0, 4)),
        "valid": {source: [5, 8] for source in sources},
        "test": {"image": (9, 10)},
    }
    path = write_fuel(splits, **sources)

    everything = H5PYDataset(path, ["valid", "train"], subset=slice(1, 4))
    assert everything.get_sources() == {
        "image": Conv2DSpace((2, 2), 1, axes=("b", "c", 0, 1)),
        "fine": VectorSpace(1),
        "coarse": VectorSpace(1),
    }
    assert everything.get(["fine"], np.arange(3))[0].tolist() == [[8], [0], [1]]
    assert list(H5PYDataset(path, ["train", "test"]).get_sources()) == ["image"]
    renamed = H5PYDataset(path, "valid", [1], True, {"features": "image", "targets": "fine"}, y_labels=10)
    assert (renamed.X.tolist(), renamed.y.tolist()) == ([[32, 33, 34, 35]], [[8]])
    assert renamed.get_space("targets") == IndexSpace(10)
    for arguments, message in [
        (["tran"], "no split 'tran'. Did you mean 'train'"),
        (["train", slice(9)], "not within the split's 4 examples"),
        (["test", None, False, ["fine"]], "has no 'fine'"),
    ]:
        with pytest.raises(InputError, match=message):
            H5PYDataset(path, *arguments)


def test_fuels_labels_of_axes_are_obeyed():
    with h5py.File(write_fuel({"train": {"features": (0, 23)}}, features=IMAGES), "a") as file:
        for axis, label in zip(file["features"].dims, ["batch", "height", "width", "channel"], strict=True):
            axis.label = label
    np.testing.assert_array_equal(H5PYDataset("data.h5", "train").get_topological_view(), IMAGES)


def test_npz_holds_rows_or_images():
    np.savez("data.npz", images=IMAGES, labels=LABELS)
    dataset = NpzDataset("data.npz", "images", "labels")
    np.testing.assert_array_equal(dataset.get_topological_view(), IMAGES)
    assert dataset.get_space("targets") == VectorSpace(1) and dataset.get_label_space("targets") == IndexSpace(5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NpyDataset("none.npy"), "There is no file none.npy"),
        (lambda: NpyDataset("."), "is a folder"),
        (lambda: NpyDataset("data.npz"), "Read it with NpzDataset"),
        (lambda: NpyDataset("objects.npy"), "not a whole .npy file of numbers"),
        (lambda: NpyDataset("short.npy", "r"), "not a whole .npy file"),
        (lambda: NpzDataset("short.npy", "X"), "use NpyDataset"),
        (lambda: NpzDataset("data.npz", "image"), "Did you mean 'images'"),
        (lambda: HDF5Dataset("data.npz", X="X"), "is not an HDF5 file"),
        (lambda: HDF5Dataset("data.h5"), "one of X, topo_view and sources"),
        (lambda: HDF5Dataset("data.h5", X="features"), "Did you mean 'a/features'"),
        (lambda: HDF5Dataset("data.h5", X="names"), "holds text"),
        (lambda: HDF5Dataset("data.h5", X="a/features", y="short"), "X has 4 examples, but y has 3"),
        (lambda: HDF5Dataset("data.h5", X="short", aliases=["y"]), "aliases has no effect without sources"),
        (lambda: HDF5Dataset("data.h5", sources=["short"], aliases=["a", "b"]), "1 sources, but 2 aliases"),
        (lambda: HDF5Dataset("data.h5", sources=["a/features"], spaces=[VectorSpace(3)]), r"shape \(4, 2\)"),
        (lambda: HDF5Dataset("data.h5", sources=["short"], axes=["b", "c"]), "The axes of images are"),
        (lambda: H5PYDataset("data.h5", "train"), "no table of splits"),
    ],
)
def test_bad_files_are_explained_and_blamed_on_the_dataset_in_the_config(make, message):
    write_hdf5(**{"a/features": np.zeros((4, 2)), "short": np.zeros(3), "names": [b"a", b"b"]})
    np.savez("data.npz", images=IMAGES)
    np.save("objects.npy", np.array([{}, {}]))
    np.save("short.npy", IMAGES)
    os.truncate("short.npy", 500)
    with pytest.raises(InputError, match=message) as caught:
        make()
    assert isinstance(caught.value.culprit, NpyDataset | NpzDataset | HDF5Dataset | H5PYDataset)


CSV = "label,a,b\n2,0.5,1\n0,1e1,-2\n\n1.0,3,4 # a note\n0,5,6\n"


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode(),
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        CSV.replace("\n", "\r\n").replace("a,", "é,").encode("cp1252"),
        CSV.replace("0.5", '"0.5"').encode(),
    ],
)
def test_csv_labels_come_first_and_are_integers(content):
    Path("train.csv").write_bytes(content)
    dataset = CSVDataset()
    assert dataset.X.tolist() == [[0.5, 1], [10, -2], [3, 4], [5, 6]]
    assert (dataset.y.tolist(), dataset.y.dtype, dataset.y_labels) == ([[2], [0], [1], [0]], np.int64, 3)
    assert next(dataset.iterator(batch_size=1, data_specs=(VectorSpace(4), "targets"))).tolist() == [[0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        ({"start": 1, "stop": 3}, [10, 3]),
        ({"stop": 1}, [0.5]),
        ({"start_fraction": 0.6}, [0.5, 10]),
        ({"end_fraction": 0.3}, [3, 5]),
    ],
)
def test_csv_keeps_the_rows_asked_for(arguments, kept):
    Path("train.csv").write_text(CSV)
    assert CSVDataset(**arguments).X[:, 0].tolist() == kept
    assert CSVDataset(expect_labels=False, **arguments).X[:, 1].tolist() == kept


def test_an_old_config_warns_that_stop_without_start_is_ignored(caplog):
    Path("train.csv").write_text(CSV)
    assert len(learnkit.load_yaml("!obj:pylearn2.datasets.csv_dataset.CSVDataset {stop: 1}")) == 4
    assert "ignored `stop` without `start`" in caplog.text


def test_a_first_line_of_numbers_is_an_example_unless_it_is_said_to_be_a_header():
    Path("train.csv").write_text("1,7\n0,2\n")
    assert CSVDataset().X.tolist() == [[7], [2]] and CSVDataset().column_names is None
    assert CSVDataset(expect_headers=True).X.tolist() == [[2]]
    assert learnkit.load_yaml("!obj:pylearn2.datasets.csv_dataset.CSVDataset {}").X.tolist() == [[2]]
    Path("train.csv").write_text("0,1,2,3,4\n1,5,6,7,8\n")
    assert CSVDataset().X.tolist() == [[5, 6, 7, 8]]


@pytest.mark.parametrize(("first", "message"), [("0,1,2", "Set expect_headers"), ("1,,2", "row 1"), ("1,2,3x", "'3x'")])
def test_a_doubtful_first_line_is_not_dropped(first, message):
    Path("train.csv").write_text(f"{first}\n1,2,3\n")
    with pytest.raises(InputError, match=message):
        CSVDataset()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y,a\n0,1\n\n1,two\n", "row 4, column 2: 'two' is not a number"),
        ("y,a\n0,\n", "row 2, column 2: there is no number"),
        ("y,a\n0,nan\n", "row 2, column 2: 'nan' is not a number"),
        ("y,a\n0,1\n#N/A,1\n", "row 3, column 1: there is no number"),
        ("y,a\n0,1\n1,2,3\n", "row 3: it has 3 cells, but the first row has 2"),
        ("y;a\n0;1\n", "Is the delimiter right"),
        ("y,a\n0,1\n0.5,1\n", "row 3, column 1: 0.5 is not a label from 0 up. Is the task regression"),
        ("y,a\n", "has no rows"),
        ("y\n1\n", "leaves no features"),
    ],
)
def test_a_broken_csv_names_its_line_and_column(text, message):
    Path("train.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        CSVDataset()


def test_the_command_trains_on_a_stream_and_predicts_with_its_preprocessing(command):
    known = blobs(90)
    write_hdf5(X=1000 + 50 * known.X, y=known.y[:, 0])
    Path("net.yaml").write_text("""
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.HDF5Dataset
  {filename: data.h5, X: X, y: y, preprocessor: !obj:learnkit.datasets.Standardize {}, fit_preprocessor: true}
model: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Softmax {}]}
algorithm: !obj:learnkit.algorithms.SGD
  {learning_rate: 0.2, batch_size: 10, termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 5}}
""")
    assert command("train", "net.yaml").status == 0
    outputs = learnkit.predict(learnkit.load("runs/net"), 1000 + 50 * known.X)
    assert (outputs.argmax(1) == known.y[:, 0]).mean() > 0.8
