"""Picture files as people have them, from a folder to predictions."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import learnkit
from learnkit import InputError, Train
from learnkit.algorithms import SGD
from learnkit.analysis import evaluate
from learnkit.datasets import Digits, ImageFolder, Split
from learnkit.datasets.pictures import Picture, read_picture
from learnkit.models import SoftmaxRegression
from learnkit.spaces.prepared import Framing
from learnkit.termination import EpochCounter
from tests.manual.pages import list_blocks

RAMP = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
EPOCHS = "algorithm.termination_criterion.max_epochs"


def write_photos(folder, each=10, classes=("across", "down"), seed=0):
    """Noisy pictures of many sizes, whose stripes run as their class says."""
    rng = np.random.RandomState(seed)
    for name in classes:
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            side = rng.randint(40, 60)
            stripes = np.arange(side) * 4 // side % 2 * 200 + rng.randint(50, size=(side, side))
            picture = Image.fromarray((stripes if name == "down" else stripes.T).astype(np.uint8)).convert("RGB")
            picture.save(Path(folder, name, f"{number}.{['JPG', 'png', 'webp'][number % 3]}"))


def read(path, shape, channels):
    return read_picture(Picture(Path(path)), Framing(shape, channels))


def train(dataset, epochs=1, **options):
    algorithm = SGD(0.1, batch_size=5, termination_criterion=EpochCounter(epochs), **options)
    Train(dataset, model := SoftmaxRegression(), algorithm).main_loop()
    return model


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "bmp"), ("P", "gif"), ("RGB", "png"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "tif"), ("I;16", "png")],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_same_pixels(mode, suffix, channels):
    picture = Image.fromarray(RAMP.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(RAMP).convert(mode)
    picture.save(path := Path(f"a.{suffix}"))
    np.testing.assert_allclose(read(path, (8, 8), channels), np.tile(RAMP / 255, (channels, 1, 1)), atol=1e-6)


def test_a_picture_is_turned_cut_about_its_centre_and_white_where_transparent():
    exif = Image.Exif()
    exif[0x0112] = 6  # It is to be turned clockwise.
    Image.fromarray(np.rot90(RAMP)).save("a.png", exif=exif)
    np.testing.assert_allclose(read("a.png", (8, 4), 1)[0], RAMP[:, 2:6] / 255, atol=1e-6)
    Image.new("RGBA", (5, 9)).save("b.png")
    assert (read("b.png", (2, 2), 3) == 1).all()


def test_stray_files_are_passed_over_and_a_damaged_picture_is_named(caplog):
    write_photos("photos", 2)
    for name in ("down/._0.JPG", "down/notes.txt", ".DS_Store", "down/0.HEIC"):
        Path("photos", name).write_text("no picture")
    Path("photos/down/loop").symlink_to(Path("photos").absolute())
    assert len(ImageFolder("photos")) == 4 and "2 files that cannot be read as pictures (.heic, .txt)" in caplog.text
    (file := Path("photos/down/0.JPG")).write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"down.0\.JPG"):
        ImageFolder("photos")


def test_a_photograph_that_cannot_be_decoded_is_no_stray():
    write_photos("photos", 2)
    model = train(ImageFolder("photos", size=4))
    Path("photos/phone").mkdir()
    Path("photos/phone/IMG_1.HEIC").write_bytes(b"ftypheic")
    for use in (ImageFolder, lambda folder: learnkit.predict(model, folder)):
        with pytest.raises(InputError, match=r"IMG_1\.HEIC\. Save such files as JPEG"):
            use("photos")


def test_a_part_that_lacks_a_class_keeps_the_labels_of_training():
    write_photos("photos/Train", 5)
    write_photos("photos/val", 5, ["down"])
    training = ImageFolder("photos", size=4)
    for valid in (ImageFolder("photos", "valid", size=4), ImageFolder("photos/val", size=4)):
        train(training, monitoring_dataset={"valid": valid})
        assert next(valid.iterator(batch_size=5))[1].flatten().tolist() == [1] * 5
    write_photos("photos/val", 1, ["dawn"])
    with pytest.raises(InputError, match="Did you mean 'down'"):
        ImageFolder("photos", "valid")


@pytest.mark.parametrize("names", ["Train Validation", "training dev testing", "seg_train seg_val seg_pred"])
def test_the_usual_names_of_sets_are_no_classes(names):
    for number, name in enumerate(names.split()):
        write_photos(f"photos/{name}", 1 + number)
    assert ImageFolder("photos").classes == ["across", "down"] and len(ImageFolder("photos", "valid")) == 4


def test_a_class_may_be_called_train_but_a_layout_in_doubt_is_refused():
    write_photos("vehicles", 1, ["car", "steam train", "train"])
    Path("vehicles/car/0.JPG").rename("vehicles/car/download")
    assert ImageFolder("vehicles").classes == ["car", "steam train", "train"]
    for folder in ("a/train", "a/unsorted", "b/train", "b/val", "b/valid"):
        write_photos(folder, 1)
    for folder, message in {"a": "If it is the training set", "b": "Move one away"}.items():
        with pytest.raises(InputError, match=message):
            ImageFolder(folder)


def test_only_training_is_augmented():
    write_photos("photos", 5)
    plain, varied = (Split(ImageFolder("photos", size=8, **it), valid=0.2) for it in ({}, {"crop": 0.5, "flip": True}))
    first, second, third = (next(it.iterator("sequential", 8))[0] for it in (plain, varied, varied.for_training()))
    assert torch.equal(first, second) and (first != third).flatten(1).any(1).all()


def test_the_manuals_config_learns_resumes_exactly_and_predicts_from_files(command):
    write_photos("photos")
    Path("photos.yaml").write_text(next(block.text for block in list_blocks("pictures") if block.language == "text"))
    for arguments in (["--run-dir=whole"], [f"--set={EPOCHS}=2"], ["--resume"]):
        outcome = command("train", "photos.yaml", *arguments)
        assert outcome.status == 0, outcome.err
    whole, resumed = learnkit.load("whole"), learnkit.load("runs/photos")
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))

    shutil.copytree(".", "moved", ignore=shutil.ignore_patterns("moved"))
    outcome = command("train", "moved/photos.yaml", "--run-dir=moved/runs/photos", "--resume", f"--set={EPOCHS}=11")
    assert outcome.status == 0 and "has changed" not in outcome.err
    shutil.move("photos/across", "photos/sideways")
    assert "other classes" in command("train", "photos.yaml", "--resume", f"--set={EPOCHS}=11").err
    write_photos("new", 3, seed=1)
    assert command("predict", "runs/photos", "new", "-o", "out.csv").status == 0
    found = pd.read_csv("out.csv")
    assert list(found) == ["path", "prediction", "p_across", "p_down"]
    assert found.path[3] == str(Path("new/down/0.JPG")) and list(found.prediction) == ["across"] * 3 + ["down"] * 3
    images = next(ImageFolder("new", size=32).iterator("sequential", 6))[0]
    np.testing.assert_allclose(found[["p_across", "p_down"]], learnkit.predict(whole, images), atol=1e-6)
    assert learnkit.predict(whole, "new/down/1.png").prediction[0] == "down"
    shutil.rmtree("new/across")
    assert evaluate(whole, "new")["confusion_matrix"] == [[0, 0], [0, 3]]


def test_a_dense_model_takes_files_in_its_own_order_and_one_of_arrays_refuses_them():
    Path("photos/b").mkdir(parents=True)
    write_photos("photos", 5, ["a"])
    Image.fromarray(np.random.RandomState(0).randint(255, size=(4, 6, 3), dtype=np.uint8)).save("photos/b/b.png")
    model = train(photos := ImageFolder("photos", size=(4, 6)))
    X = next(photos.iterator("sequential", 6, data_specs=(model.get_input_space(), "features")))
    np.testing.assert_allclose(learnkit.predict(model, "photos").p_b, model(X)[:, 1].detach(), atol=1e-6)
    with pytest.raises(InputError, match="not trained on picture files"):
        learnkit.predict(train(Digits("valid")), "photos/b/b.png")


def test_the_classes_of_a_pytorch_dataset_keep_their_names():
    items = torch.utils.data.TensorDataset(torch.eye(2).repeat(5, 1), torch.arange(10) % 2)
    items.classes = ["wasps", "bees"]
    learnkit.save("m.pkl", train(items, epochs=5))
    assert list(learnkit.predict("m.pkl", pd.DataFrame(np.eye(2))).prediction) == items.classes
