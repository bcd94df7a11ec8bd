"""MNIST and CIFAR-10, from small files of the same formats. Every address is that of a server of our own."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest

from learnkit.datasets import CIFAR10, MNIST, FashionMNIST
from learnkit.errors import InputError

PIXELS = np.random.RandomState(0).randint(256, size=(12, 28, 28), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 10
COLOUR = np.random.RandomState(1).randint(256, size=(12, 3072), dtype=np.uint8)
IDX = {"train-images-idx3-ubyte": PIXELS, "train-labels-idx1-ubyte": LABELS}
DEBIAN = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Serves the folder ``served``, and lists what was asked for."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    requests = []
    (tmp_path / "served").mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "served")) as httpd:
        url = f"http://127.0.0.1:{httpd.server_port}/"
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
        for kind, address in {MNIST: url, FashionMNIST: url, CIFAR10: f"{url}cifar-10-python.tar.gz"}.items():
            monkeypatch.setattr(kind, "url", address)
        thread = threading.Thread(target=httpd.serve_forever, args=[0.005])
        thread.start()
        yield requests
        httpd.shutdown()
        thread.join()


def md5(path):
    return f"md5:{hashlib.md5(Path(path).read_bytes()).hexdigest()}"


def write_idx(folder, suffix="", pack=bytes):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, array in IDX.items():
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(folder, name + suffix).write_bytes(pack(header + array.tobytes()))


def write_cifar(folder, protocol=2):
    (batches := Path(folder, "cifar-10-batches-py")).mkdir(parents=True)
    for index, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        rows = slice(2 * index, 2 * index + 2)
        (batches / name).write_bytes(pickle.dumps({"data": COLOUR[rows], "labels": LABELS[rows].tolist()}, protocol))
    return batches


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes), ("", gzip.compress)])
def test_the_users_own_idx_files_are_taken_as_they_are(suffix, pack, server):
    write_idx("mine", suffix, pack)
    dataset = MNIST("train", path="mine")
    np.testing.assert_array_equal(dataset.get_topological_view()[..., 0], PIXELS.astype(np.float32) / np.float32(255))
    assert (dataset.X.dtype, dataset.y[:, 0].tolist(), dataset.y_labels) == (np.float32, LABELS.tolist(), 10)
    assert server == []


@pytest.mark.parametrize("variable", ["LEARNKIT_DATA_PATH", "PYLEARN2_DATA_PATH"])
@pytest.mark.parametrize(("kind", "folder"), [(MNIST, "mnist"), (FashionMNIST, "fashion_mnist")])
def test_the_data_folder_is_searched(variable, kind, folder):
    write_idx(Path("data", folder))
    os.environ[variable] = "data"
    assert len(kind("train")) == 12


def test_mnist_binarizes_centres_shuffles_and_slices_in_that_order():
    write_idx("mine")
    X, y, rng = (PIXELS.reshape(12, -1) / 255 > 0.5).astype(np.float32), LABELS.copy(), np.random.RandomState([1, 2, 3])
    mean = X.mean(axis=0)
    for row in range(12):
        other = rng.randint(12)
        X[[row, other]], y[[row, other]] = X[[other, row]], y[[other, row]]

    dataset = MNIST("train", center=True, shuffle=True, binarize=True, start=2, stop=9, path="mine")
    np.testing.assert_allclose(dataset.X, (X - mean)[2:9], atol=1e-7)
    np.testing.assert_array_equal(dataset.y[:, 0], y[2:9])
    np.testing.assert_array_equal(dataset.get_recipe().transform(X[2:9]), dataset.X)
    with pytest.raises(InputError, match="images 0 to 13 of 12"):
        MNIST("train", stop=13, path="mine")


@pytest.mark.parametrize(
    "pack", [lambda content: content[:-1], lambda content: gzip.compress(content)[:-9], lambda _: b"<html>"]
)
def test_a_damaged_idx_file_is_named(pack):
    write_idx("mine", pack=pack)
    with pytest.raises(InputError, match="train-images-idx3-ubyte is not a whole idx file"):
        MNIST("train", path="mine")


def test_missing_files_are_downloaded_once_with_a_progress_bar(server, monkeypatch, capsys):
    write_idx("served", ".gz", gzip.compress)
    monkeypatch.setattr(MNIST, "checksums", {name: md5(f"served/{name}.gz") for name in IDX})
    assert len(MNIST("train")) == len(MNIST("train")) == 12
    assert server == [f"/{name}.gz" for name in IDX]
    assert sorted(os.listdir(".cache/learnkit/mnist")) == [f"{name}.gz" for name in IDX]
    assert "9.4/9.4 kB" in capsys.readouterr().err


def test_a_download_that_fails_its_checksum_is_not_kept():
    write_idx("served", ".gz", gzip.compress)
    with pytest.raises(InputError, match="does not match its checksum"):
        MNIST("train", path="mine")
    assert os.listdir("mine") == []


def test_a_failed_download_says_where_to_put_the_file():
    with pytest.raises(InputError, match=r"File not found\. Try again, or put the file in mine"):
        MNIST("test", path="mine")


@pytest.mark.skipif(not DEBIAN.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_debians_files_are_found(server):
    dataset = FashionMNIST("test")
    assert dataset.X.shape == (10000, 784) and np.bincount(dataset.y[:, 0]).tolist() == [1000] * 10
    assert server == []


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_joins_its_batches_as_channel_first_images(protocol):
    write_cifar("data/cifar10", protocol)
    os.environ["PYLEARN2_DATA_PATH"] = "data"
    train, test = CIFAR10("train", start=1, stop=9), CIFAR10("test")
    np.testing.assert_array_equal(train.get_topological_view(), COLOUR[1:9].reshape(8, 3, 32, 32).transpose(0, 2, 3, 1))
    assert (train.y[:, 0].tolist(), test.y[:, 0].tolist()) == (list(range(1, 9)), [0, 1])


def test_cifars_options_are_applied_and_kept_for_prediction():
    folder, X = write_cifar("mine"), COLOUR[10:].astype(np.float64)
    centred = X - X.mean(axis=1, keepdims=True)
    for options, expected in [
        ({"center": True}, X - 127.5),
        ({"center": True, "rescale": True}, X / 127.5 - 1),
        ({"toronto_prepro": True}, (X - COLOUR[:10].mean(axis=0)) / 255),
        ({"gcn": 55}, 55 * centred / np.linalg.norm(centred, axis=1, keepdims=True)),
    ]:
        dataset = CIFAR10("test", path=folder, **options)
        np.testing.assert_allclose(dataset.X, expected, atol=1e-5)
        np.testing.assert_allclose(dataset.get_recipe().transform(COLOUR[10:]), expected, atol=1e-5)


def test_cifar_is_downloaded_and_read_from_its_archive(server, monkeypatch):
    with tarfile.open("served/cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add(write_cifar("source"), "cifar-10-batches-py")
    monkeypatch.setattr(CIFAR10, "checksum", md5("served/cifar-10-python.tar.gz"))
    np.testing.assert_array_equal(np.concatenate([CIFAR10(name, path="mine").X for name in ("train", "test")]), COLOUR)
    assert len(server) == 1 and os.listdir("mine") == ["cifar-10-python.tar.gz"]

    os.truncate("mine/cifar-10-python.tar.gz", 9000)
    with pytest.raises(InputError, match=r"tar\.gz is not .* whole"):
        CIFAR10("train", path="mine")


def test_a_cifar_file_cannot_run_code():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    (write_cifar("mine") / "test_batch").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(InputError, match="test_batch is not a whole batch"):
        CIFAR10("test", path="mine")
    assert not os.path.exists("ran")
