"""How ``init``, ``train`` and ``predict`` do on pictures or texts, beside logistic regression on the same features.

python benchmarks/pretrained.py photos test_photos
python benchmarks/pretrained.py reviews.csv test_reviews.csv --with=--fine-tune --with=--from-scratch

The folders have a subfolder for each class, and the tables the columns ``text`` and ``label``. The features for the
regression come from transformers alone. Each row gives the accuracy on the second set, and the commands' seconds.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from learnkit.datasets.pictures import find_pictures


def read(path: Path) -> tuple[list, np.ndarray]:
    """The files or the texts, and their classes."""
    if path.is_dir():
        files = find_pictures(path)
        return files, np.array([file.relative_to(path).parts[0] for file in files])
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    return list(frame.text), np.array(frame.label)


def run_commands(train: Path, test: Path, options: list[str]) -> tuple[str, np.ndarray, list[float]]:
    """The config, the predictions, and the seconds of each command."""
    commands = (
        ["init", train, "-o", "a.yaml", *["--target=label"] * train.is_file(), *options],
        ["train", "a.yaml"],
        ["predict", "runs/a", test, "-o", "a.csv"],
    )
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for command in commands:
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "learnkit", *command], cwd=folder, check=True, capture_output=True)
            seconds.append(time.perf_counter() - start)
        predictions = pd.read_csv(Path(folder, "a.csv"), dtype=str).prediction
        return Path(folder, "a.yaml").read_text(), np.array(predictions), seconds


@torch.no_grad()
def find_features(name: str, examples: list) -> np.ndarray:
    model, parts = AutoModel.from_pretrained(name), []
    are_texts = isinstance(examples[0], str)
    prepare = (AutoTokenizer if are_texts else AutoImageProcessor).from_pretrained(name)
    order = np.argsort([len(each) if are_texts else 0 for each in examples], kind="stable")
    for start in range(0, len(order), 16):
        batch = [examples[index] for index in order[start : start + 16]]
        if are_texts:
            tokens = prepare(batch, padding=True, truncation=True, max_length=256, return_tensors="pt")
            mask = tokens.attention_mask[..., None]
            parts.append((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
        else:
            pixels = prepare([Image.open(file).convert("RGB") for file in batch], return_tensors="pt")
            parts.append(model(**pixels).pooler_output.flatten(1))
    return torch.cat(parts).numpy()[order.argsort()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--with", dest="options", action="append", default=[], help="also try this option of init")
    arguments = parser.parse_args()
    (X, y), (X_test, y_test) = read(arguments.train), read(arguments.test)
    print(f"{arguments.train}: {len(y):,} examples of {len(set(y))} classes, and {len(y_test):,} to test on")

    def show(title: str, predictions: np.ndarray, seconds: list[float] | None = None) -> None:
        times = " + ".join(f"{each:.0f}" for each in seconds or ())
        print(f"  {title:70} {(predictions == y_test).mean():6.1%}  {times}", flush=True)

    config, *results = run_commands(arguments.train.absolute(), arguments.test.absolute(), [])
    show("no options", *results)
    [name] = re.findall(r'name_or_path: "(.*?)"', config)
    regression = LogisticRegression(max_iter=2000).fit(find_features(name, X), y)
    show(f"logistic regression on {name}", regression.predict(find_features(name, X_test)))
    if arguments.train.is_file():
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        show("TF-IDF", make_pipeline(words, LogisticRegression(C=10, max_iter=500)).fit(X, y).predict(X_test))
    for option in arguments.options:
        show(option, *run_commands(arguments.train.absolute(), arguments.test.absolute(), [option])[1:])


if __name__ == "__main__":
    main()
