"""init, train and predict on pictures, texts and tables with both."""

import html
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import learnkit
from learnkit.analysis import evaluate, write_report
from learnkit.datasets import TableDataset
from learnkit.launching import media_defaults
from tests.datasets.test_image_folder import write_photos

EPOCHS = "algorithm.termination_criterion.max_epochs"
SHORT = [f"--set={EPOCHS}=4", "--set=algorithm.batches_per_iter=10"]
ATTACK = "<script>alert(1)</script> the film was great, great and great"


def write_reviews(path, rows=60, seed=0):
    rng = np.random.RandomState(seed)
    ratings = rng.choice(["liked", "hated"], rows)
    words = {"liked": ["good", "fine", "great"], "hated": ["bad", "dull", "poor"]}
    texts = [f"the film was {' and '.join(rng.choice(words[each], rng.randint(2, 6)))}" for each in ratings]
    frame = pd.DataFrame({"id": range(rows), "review": texts, "rating": ratings})
    frame.to_csv(path, index=False)
    return frame


def succeed(command, *arguments):
    outcome = command(*arguments)
    assert outcome.status == 0 and "failed" not in outcome.err, outcome.err
    return outcome.out + outcome.err


def test_photos_from_a_folder_to_predictions(command, network, passes):
    write_photos("photos", 12)
    shutil.copy("photos/down/1.png", "photos/across/<b>.png")
    shutil.copytree(network("dinov2"), "net")
    assert "25 pictures in 2 classes" in succeed(command, "init", "photos/", "--pretrained", "net")
    succeed(command, "train", "photos.yaml", *SHORT)
    assert sum(passes) <= 25 + 2  # Two more try the network out.
    shutil.rmtree("net")
    write_photos("new", 3, seed=1)
    succeed(command, "predict", "runs/photos", "new/down/0.JPG", "new/across", "-o", "out.csv")
    found = pd.read_csv("out.csv")
    assert list(found) == ["path", "prediction", "p_across", "p_down"]
    assert list(found.prediction) == [Path(path).parent.name for path in found.path] == ["down", *["across"] * 3]
    assert evaluate("runs/photos", ["new/down", "new/across/1.png"])["confusion_matrix"] == [[1, 0], [0, 3]]
    write_report("runs/photos", "report.html")
    page = Path("report.html").read_text()
    assert html.escape(os.path.join("across", "<b>.png")) in page and "data:image/jpeg" in page


def test_reviews_from_a_table_to_predictions(command, network, passes):
    frame = write_reviews("reviews.csv")
    frame.loc[:3, "review"] = [ATTACK, "", "NA", "the film was good\nand " + "very " * 50_000]
    frame.loc[0, "rating"] = "hated"
    frame.to_csv("reviews.csv", index=False)
    assert "Free text: 'review'" in succeed(
        command, "init", "reviews.csv", "--target=rating", "--pretrained", network("bert")
    )
    assert f"1 of {frame.review.nunique() - 1} texts had over 20 tokens" in succeed(
        command, "train", "reviews.yaml", *SHORT
    )
    assert sum(passes) <= frame.review.nunique() + 3
    new = write_reviews("new.csv", seed=1)
    succeed(command, "predict", "runs/reviews", "new.csv", "-o", "out.csv")
    found = pd.read_csv("out.csv")
    assert list(found.id) == list(new.id) and (found.prediction == new.rating).mean() > 0.8
    np.testing.assert_allclose(learnkit.predict("runs/reviews", list(new.review)).p_liked, found.p_liked, atol=1e-6)
    assert "1 row had a text of over 20 tokens" in succeed(command, "evaluate", "runs/reviews", "reviews.csv")
    write_report("runs/reviews", "report.html")
    assert html.escape(ATTACK) in (page := Path("report.html").read_text()) and ATTACK not in page


@pytest.mark.parametrize("manner", ["frozen", "--fine-tune", "--from-scratch"])
def test_a_table_joins_texts_pictures_and_numbers(manner, command, network):
    write_photos("shop/img", 5)
    frame = write_reviews("shop/goods.csv").rename(columns={"review": "features"})
    rng = np.random.RandomState(0)
    frame["photo"] = rng.choice([f"img/{name}/{number}.png" for name in ("across", "down") for number in (1, 4)], 60)
    frame["size"] = rng.randn(60).round(2)
    frame["price"] = frame["size"] + 2 * frame.photo.str.contains("down") + 2 * (frame.pop("rating") == "liked")
    frame.loc[0, "photo"] = ""
    frame.to_csv("shop/goods.csv", index=False)
    options = [] if manner == "--from-scratch" else [f"--pretrained={network(kind)}" for kind in ("bert", "dinov2")]
    succeed(command, "init", "shop/goods.csv", "--target=price", *options, *[manner] * (manner != "frozen"))
    succeed(command, "train", "goods.yaml", *(SHORT if manner == "frozen" else [f"--set={EPOCHS}=1", SHORT[1]]))
    result = evaluate("runs/goods", "shop/goods.csv", importance=manner == "frozen")
    survey = json.loads(Path("runs/goods/run.json").read_text())["survey"]
    assert [list(item) for item in survey["mistakes"]["worst"][0]["items"]] == [["text"], ["file", "jpeg"]]
    if manner == "frozen":
        assert result["metrics"]["r2"] > 0.8 and min(map(result["importance"].get, ["features", "photo", "size"])) > 0.1
        assert survey["targets"][0]["scores"]["linear"]["R2"] > 0.5
    frame.loc[5, "photo"] = "img/gone.png"
    frame.to_csv("shop/goods.csv", index=False)
    assert "row 7, column 'photo': 'img/gone.png' is no file" in command("predict", "runs/goods", "shop/goods.csv").err


def test_with_no_network_init_says_so_and_its_net_learns(command, no_hub):
    write_reviews("reviews.csv")
    write_photos("photos/train", 4), write_photos("photos/val", 2, seed=1)
    for name, data, options in [("reviews", "reviews.csv", ["--target=rating"]), ("photos", "photos/val", [])]:
        assert "from scratch" in succeed(command, "init", data.partition("/")[0], *options)
        succeed(command, "train", f"{name}.yaml", *SHORT)
        assert evaluate(f"runs/{name}", data)["metrics"]["accuracy"] > 0.9
    assert command("init", "photos", "--force", "--fine-tune").status == 2


def test_a_run_resumes_to_the_same_bits_and_only_with_its_own_network(command, network):
    write_reviews("reviews.csv")
    shutil.copytree(network("bert"), "net")
    for manner in ([], ["--fine-tune"]):
        shutil.rmtree("runs", ignore_errors=True)
        succeed(command, "init", "reviews.csv", "--target=rating", "--pretrained=net", "--force", *manner)
        short = [SHORT[1], f"--set=extensions.{1 + len(manner)}.curve.then.length=3"]
        succeed(command, "train", "reviews.yaml", "--run-dir=runs/whole", *short, f"--set={EPOCHS}=3")
        succeed(command, "train", "reviews.yaml", *short, f"--set={EPOCHS}=1")
        succeed(command, "train", "reviews.yaml", *short, f"--set={EPOCHS}=3", "--resume")
        whole, resumed = (learnkit.load(f"runs/{name}/model.pkl") for name in ("whole", "reviews"))
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    tokenizer = Path("net/tokenizer.json")
    tokenizer.write_text(tokenizer.read_text().replace("dull", "slow"))
    assert "no longer the same" in command("train", "reviews.yaml", *short, f"--set={EPOCHS}=4", "--resume").err


@pytest.mark.parametrize(
    ("name", "cells", "is_text"),
    [
        ("notes", [f"it came on day {each} and works well" for each in range(60)], True),
        ("x", [f"这个产品的质量非常好第{each}次购买" for each in range(60)], True),
        ("title", [f"Red shoe, size{each}" for each in range(60)], True),
        ("Name", [f"Braund, Mr. Owen H{each}" for each in range(60)], False),
        ("ticket", [f"PC {each}" for each in range(60)], False),
        ("answer", ["I agree with this very much", "I do not agree with this"] * 30, False),
    ],
)
def test_free_text_is_told_from_names_and_categories(name, cells, is_text):
    table = TableDataset(pd.DataFrame({name: cells, "size": np.arange(60) % 7, "y": np.arange(60) % 2}), "y")
    assert table.take_up_media() == ({"text": [name]} if is_text else {})


def test_only_english_gets_the_english_network():
    english = ["The parcel came late, and it was wet.", "I would buy this again for my father."]
    german = ["Das Paket kam viel zu langsam an und war leider auch noch ganz und gar nass."]
    assert media_defaults._choose_for_texts(english) == media_defaults.FOR_ENGLISH
    long = [f"{number} {english[0] * 40}" for number in range(2500)]
    assert media_defaults._choose_for_texts(long) == media_defaults.FOR_MUCH_ENGLISH
    for others in (german, english * 5 + german * 2, english * 5 + ["Очень хорошо"] * 2):
        assert media_defaults._choose_for_texts(others) == media_defaults.FOR_ANY_LANGUAGE


def run_apart(*arguments, **variables):
    return subprocess.run(
        [sys.executable, "-m", "learnkit", *arguments], env=os.environ | variables, capture_output=True, text=True
    )


def test_a_fresh_process_predicts_the_same_with_no_hub_and_no_cache(command, network):
    write_reviews("reviews.csv")
    shutil.copytree(network("bert"), "net")
    succeed(command, "init", "reviews.csv", "--target=rating", "--pretrained=net")
    succeed(command, "train", "reviews.yaml", *SHORT)
    shutil.move("runs/reviews/model.pkl", "alone.pkl")
    shutil.rmtree("net"), shutil.rmtree("runs")
    done = run_apart("predict", "alone.pkl", "reviews.csv", HF_HUB_OFFLINE="1", HF_HOME="empty", HF_HUB_CACHE="empty")
    assert done.stdout == command("predict", "alone.pkl", "reviews.csv").out, done.stderr
    assert b"transformers.models" not in Path("alone.pkl").read_bytes()


@pytest.mark.slow
def test_a_real_network_tells_topics_by_words_that_training_never_saw_and_survives_a_kill(command):
    topics = {
        "food": "soup bread cheese salad rice pasta cake stew",
        "music": "piano violin song drum opera flute choir jazz",
    }
    forms = [
        "I think that the {} was very good.",
        "What did you make of the {} at the fair?",
        "They have not had {} for years.",
    ]
    rows = [(form.format(word), topic) for topic, words in topics.items() for word in words.split() for form in forms]
    pd.DataFrame(rows, columns=["text", "topic"]).to_csv("topics.csv", index=False)
    assert media_defaults.FOR_ENGLISH in succeed(command, "init", "topics.csv", "--target=topic")
    assert run_apart("train", "topics.yaml", "--run-dir=whole").returncode == 0
    arguments = [sys.executable, "-m", "learnkit", "train", "topics.yaml", "--checkpoint-every=20"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        while not Path("runs/topics/checkpoint.safetensors").exists() and process.poll() is None:
            pass
        process.kill()
    assert process.returncode == -signal.SIGKILL and run_apart("train", "topics.yaml", "--resume").returncode == 0
    whole, resumed = learnkit.load("whole"), learnkit.load("runs/topics")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    found = learnkit.predict(whole, ["We ate pancakes.", "She plays the trumpet."])
    assert list(found.prediction) == ["food", "music"]
