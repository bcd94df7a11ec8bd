"""Draw a research system's trained model, as in the manual's gallery. It needs matplotlib."""

import argparse
import importlib
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

import learnkit
from learnkit.datasets import Digits, FashionMNIST

CLOTHES = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def show_rows(figure: Figure, rows: dict[str, torch.Tensor]) -> None:
    """Each row is a batch of 28x28 images, under its label."""
    figure.set_size_inches(9, 0.2 + 0.6 * len(rows))
    axes = figure.subplots()
    images = torch.stack([row.reshape(-1, 28, 28) for row in rows.values()])
    axes.imshow(images.transpose(1, 2).flatten(2).flatten(0, 1).numpy(), cmap="gray_r", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=13.5 + 28 * np.arange(len(rows)), yticklabels=list(rows), frame_on=False)


def ladder(figure: Figure, model: Any, system: ModuleType) -> None:
    X = torch.tensor(FashionMNIST("test", stop=200).X)
    noisy = model.encode(X, noisy=True)
    rows = {"test image": X, "with noise": noisy.levels[0], "denoised": model.decode(noisy)[0]}
    show_rows(figure, {label: images[:12] for label, images in rows.items()})
    figure.set_figheight(2.6)
    guesses = [CLOTHES[label] for label in model(X)[:12].argmax(1)]
    figure.axes[0].set(xticks=13.5 + 28 * np.arange(12), xticklabels=guesses, xlabel="predicted class")


def ali(figure: Figure, model: Any, system: ModuleType) -> None:
    grid = system.Grid(2500, seed=2)
    X, modes = torch.tensor(grid.X).float(), np.arange(len(grid)) % len(grid.centres)
    clouds = {"data": X, "their codes": model(X), "their reconstructions": model.reconstruct(X)}
    figure.set_size_inches(10, 2.8)
    panels = figure.subplots(1, 4, subplot_kw={"xlim": (-3, 3), "ylim": (-3, 3), "aspect": 1})
    for axes, (title, points) in zip(panels, clouds.items(), strict=False):
        axes.scatter(*points.numpy().T, c=modes * 3 % 20, cmap="tab20", s=3, linewidths=0)
        axes.set_title(title)
    panels[-1].scatter(*model.sample(len(X)).numpy().T, c="black", s=3, linewidths=0)
    panels[-1].set_title("samples")


def draw(figure: Figure, model: Any, system: ModuleType) -> None:
    show_rows(figure, {f"glimpse {step}": canvases for step, canvases in enumerate(model.imagine(14)) if step})


def rnn_rbm(figure: Figure, model: Any, system: ModuleType) -> None:
    rolls = next(system.PianoRolls(1, seed=4).iterator(batch_size=1, data_specs=(model.input_space, "features")))
    panels = {"a held-out piece": rolls[0], "each frame as predicted from the earlier ones": model(rolls)[0]}
    figure.set_size_inches(9, 3)
    for axes, (title, frames) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        axes.imshow(frames[rolls[1] > 0].numpy().T, cmap="gray_r", vmin=0, vmax=1, origin="lower", aspect="auto")
        axes.set(title=title, xlabel="frame", yticks=[0, 7, 12, 19], yticklabels=["C3", "G3", "C4", "G4"])


def attention(figure: Figure, model: Any, system: ModuleType) -> None:
    rows = system.DigitRows(Digits("test"), 20, seed=1)
    columns = max(rows.iterator(batch_size=1, data_specs=(model.input_space, "features")), key=lambda row: len(row[0]))
    (text,) = model.read(columns)
    _, alignments = model.follow(columns, torch.tensor([*text, system.END])[:, None])
    figure.set_size_inches(8, 3.6)
    above, below = figure.subplots(2, sharex=True, height_ratios=[1, 1.7])
    above.imshow(columns[0][:, 0].numpy().T, cmap="gray_r", aspect="auto")
    above.set(yticks=[], ylabel="test row")
    below.imshow(alignments[:, 0].numpy(), cmap="Blues", vmin=0, aspect="auto")
    below.set(yticks=range(len(text) + 1), yticklabels=[*text, "end"], ylabel="read", xlabel="column attended to")


def resnet(figure: Figure, model: Any, system: ModuleType) -> None:
    errors, rates = (model.monitor.channels[name] for name in ("test_y_misclass", "learning_rate"))
    figure.set_size_inches(7, 3.6)
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    above.plot(errors.epoch_record[1:], 100 * np.array(errors.val_record[1:]), marker="o")
    above.set_ylabel("test error, %")
    above.grid(alpha=0.3)
    below.step(rates.epoch_record, rates.val_record, where="pre")
    below.set(xlabel="epoch", ylabel="rate", yscale="log")


def gpt(figure: Figure, model: Any, system: ModuleType) -> None:
    losses = model.monitor.channels["valid_objective"]
    figure.set_size_inches(9, 3)
    curve, passage = figure.subplots(1, 2)
    curve.plot(losses.batch_record[1:], losses.val_record[1:], marker="o")
    curve.set(xlabel="step", ylabel="nats for each held-out character")
    labels = model.write(torch.tensor(model.recipe.encode("The "))[None].long(), 300)[0]
    text = model.recipe.decode(labels.clamp(max=len(model.recipe) - 1))
    passage.fill([0, 1, 1, 0], [0, 0, 1, 1], color="0.95")
    passage.text(0.03, 0.95, textwrap.fill(text, 44), va="top", family="monospace", parse_math=False)
    passage.set_axis_off()


def flow(figure: Figure, model: Any, system: ModuleType) -> None:
    noise = torch.randn(4000, 2)
    clouds = {"data": torch.stack(system.chequerboard(4000, seed=2))}
    clouds |= {f"samples, in {steps} steps": model.carry(noise, steps) for steps in (2, 5, 50)}
    figure.set_size_inches(10, 2.8)
    panels = figure.subplots(1, 4, subplot_kw={"xlim": (-2.5, 2.5), "ylim": (-2.5, 2.5), "aspect": 1})
    for axes, (title, points) in zip(panels, clouds.items(), strict=True):
        axes.scatter(*points.numpy().T, c="black", s=2, linewidths=0)
        axes.set_title(title)


def simclr(figure: Figure, model: Any, system: ModuleType) -> None:
    X = torch.tensor(FashionMNIST("test").X[:2000])
    features = torch.nn.functional.normalize(model(X), dim=1)
    nearest = (features[:12] @ features.T).topk(2).indices[:, 1]
    show_rows(figure, {"test image": X[:12], "a view of it": system.distort(X[:12]), "most alike": X[nearest]})


def graph(figure: Figure, model: Any, system: ModuleType) -> None:
    trees = system.trees(600, seed=2)
    batch = system.join(trees)
    guesses = model(batch["marks"], batch["edges"], batch["owners"], len(trees)).argmax(1) + 1
    figure.set_size_inches(4, 3.4)
    axes = figure.subplots()
    axes.hist2d(batch["distances"].numpy(), guesses.numpy(), np.arange(system.FARTHEST + 1) + 0.5, cmap="Blues")
    axes.set(xlabel="true distance", ylabel="predicted distance")


def main() -> None:
    artists = {
        artist.__name__: artist for artist in (ladder, ali, draw, rnn_rbm, attention, resnet, gpt, flow, simclr, graph)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=artists)
    parser.add_argument("run", help="its run folder or model file")
    parser.add_argument("-o", "--output", required=True, help="the picture to write")
    arguments = parser.parse_args()
    # A model file opens once the module with its classes has been imported.
    sys.path.insert(0, str(Path(__file__).parent / arguments.system))
    system = importlib.import_module(arguments.system)
    try:
        model = learnkit.load(arguments.run).float()
    except learnkit.InputError as error:
        parser.error(str(error))
    torch.manual_seed(0)
    with torch.no_grad():
        artists[arguments.system](figure := Figure(layout="constrained"), model, system)
    figure.savefig(arguments.output, dpi=100)


if __name__ == "__main__":
    main()
