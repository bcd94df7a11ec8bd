"""Configs that go wrong in each way that is diagnosed, as changes to the example configs, and some that do not."""

from pathlib import Path

import numpy as np

from tests.helpers import CONFIGS

RATE, EPOCHS = "algorithm.learning_rate=", "algorithm.termination_criterion.max_epochs="
PLAIN, ADAM = "algorithm.learning_rule=null", "algorithm.learning_rule=!obj:learnkit.rules.Adam {}"
ONLY_VALID = "algorithm.monitoring_dataset.train=!delete"


def obj(path, arguments=""):
    return f"!obj:{path if path.startswith('torch') else f'learnkit.{path}'} {{{arguments}}}"


def layers(*hidden, last="Softmax"):
    """Each layer is written as ``Class`` or ``Class arguments``."""
    made = [each.partition(" ") for each in [*hidden, last]]
    items = [obj(name if "." in name else f"layers.{name}", arguments) for name, _, arguments in made]
    return f"model.layers=[{', '.join(items)}]"


def decay(strength):
    costs = [obj("costs.Default"), obj("costs.WeightDecay", f"coeffs: {strength}")]
    return "algorithm.cost=" + obj("costs.SumOfCosts", f"costs: [{', '.join(costs)}]")


def arrays(name):
    """Train on what :func:`write_data` made."""
    train, valid = (
        obj("datasets.NpzDataset", f"file: {name}_{part}.npz, key: X, target_key: y") for part in ("train", "valid")
    )
    return [f"dataset={train}", f"algorithm.monitoring_dataset.valid={valid}"]


def write_data(folder):
    rng = np.random.RandomState(0)
    weights = rng.randn(20, 3)
    for part, rows in [("train", 200), ("valid", 300)]:
        X = rng.randn(rows, 20).astype("float32")
        scores = X @ weights
        labels = np.eye(3, dtype="float32")[scores.argmax(1)]
        noisy = np.eye(3, dtype="float32")[(scores + 3 * rng.randn(rows, 3)).argmax(1)]
        values = (scores[:, :1] / 4).astype("float32")
        sets = {
            "noisy": (X, noisy),
            "raw": (300 * X, labels),
            "values": (X, values),
            "scattered": (X, values + rng.randn(rows, 1).astype("float32")),
            "prices": (X, 500 * values),
            "random": (X, rng.permutation(labels)),
        }
        for name, (inputs, targets) in sets.items():
            np.savez(Path(folder, f"{name}_{part}.npz"), X=inputs, y=targets)


def run(config, epochs, *overrides):
    """The arguments of ``learnkit train``."""
    changes = [*([f"{EPOCHS}{epochs}"] if epochs else []), *overrides]
    return [
        str(CONFIGS / f"{config}.yaml"),
        "--engine",
        "eager",
        *(part for each in changes for part in ("--set", each)),
    ]


def mlp(epochs, *overrides):
    return run("digits_mlp", epochs, *overrides)


CONV = "ConvRectifiedLinear output_channels: 8, kernel_shape: 3"
TORCH = "torch.nn.Linear in_features: 64, out_features: 32"
RELU, TANH, SIGMOID = "RectifiedLinear dim: 32", "Tanh dim: 32", "Sigmoid dim: 32"
TEXT = ["dataset.text='" + "the quick brown fox jumps over a lazy dog. " * 300 + "'", "extensions=[]"]
TEXT += ["algorithm.monitoring_dataset.test=!delete", "algorithm.monitoring_dataset.valid.sequence_length=48"]

FAULTS = {
    # name: the finding, the setting that its first remedy changes, and the run
    "relu with negative biases": ("dead_units", "model.layers.0.init_bias", mlp(3, "model.layers.0.init_bias=-5")),
    "relu with biases of -1": ("dead_units", "model.layers.0.init_bias", mlp(3, "model.layers.0.init_bias=-1")),
    "second relu": ("dead_units", "model.layers.1.init_bias", mlp(3, layers(RELU, f"{RELU}, init_bias: -3"))),
    "conv relu": ("dead_units", "model.layers.0.init_bias", mlp(2, layers(f"{CONV}, init_bias: -4"))),
    "relu killed by Adam": ("dead_units", "algorithm.learning_rate", mlp(4, ADAM, f"{RATE}0.3")),
    "torch relu": ("dead_units", "algorithm.learning_rate", mlp(4, layers(TORCH, "torch.nn.ReLU"), ADAM, f"{RATE}0.5")),
    "autoencoder relu": ("dead_units", "algorithm.learning_rate", run("denoising_autoencoder", 4, ADAM, f"{RATE}0.3")),
    "generator relu": (
        "dead_units",
        "model.generator.layers.1.init_bias",
        run("gan_digits", 2, "model.generator.layers.1.init_bias=-9"),
    ),
    "tanh with large weights": ("saturated_units", "model.layers.0.irange", mlp(3, layers(f"{TANH}, irange: 10"))),
    "sigmoid with large weights": (
        "saturated_units",
        "model.layers.0.istdev",
        mlp(3, layers(f"{SIGMOID}, istdev: 10")),
    ),
    "sigmoid with large biases": (
        "saturated_units",
        "model.layers.0.init_bias",
        mlp(3, layers(f"{SIGMOID}, init_bias: 12")),
    ),
    "tanh driven by Adam": ("saturated_units", "algorithm.learning_rate", mlp(3, layers(TANH), ADAM, f"{RATE}0.5")),
    "tanh on raw inputs": (
        "saturated_units",
        "model.layers.0.istdev",
        mlp(3, layers(TANH), *arrays("raw"), f"{RATE}0.01"),
    ),
    "autoencoder sigmoid": (
        "saturated_units",
        "model.irange",
        run("denoising_autoencoder", 3, "model.act_enc=sigmoid", "model.irange=20", f"{RATE}0.005"),
    ),
    "recurrent tanh": (
        "saturated_units",
        "model.layers.1.irange",
        run("char_lstm", 2, *TEXT, f"model.layers.1={obj('layers.Recurrent', 'dim: 32, irange: 30')}"),
    ),
    "Adam at 10": ("exploding_weights", "algorithm.learning_rate", mlp(3, ADAM, f"{RATE}10")),
    "momentum at 100 on tanh": ("exploding_weights", "algorithm.learning_rate", mlp(3, layers(TANH), f"{RATE}100")),
    "rbm at 300": ("exploding_weights", "algorithm.learning_rate", run("rbm_digits", 4, f"{RATE}300")),
    "deep and large from the start": (
        "exploding_weights",
        "model.layers.0.irange",
        mlp(3, layers(*[f"{RELU}, irange: 3"] * 6), ADAM, f"{RATE}1e-3"),
    ),
    "strong decay": ("vanishing_weights", "algorithm.cost.costs.1.coeffs", mlp(3, decay(1))),
    "strong decay on conv": ("vanishing_weights", "algorithm.cost.costs.1.coeffs", mlp(3, layers(CONV), decay(0.5))),
    "AdamW's decay": (
        "vanishing_weights",
        "algorithm.learning_rule.weight_decay",
        mlp(3, f"algorithm.learning_rule={obj('rules.AdamW', 'weight_decay: 50')}", f"{RATE}0.01"),
    ),
    "tiny from the start": (
        "vanishing_weights",
        "model.layers.0.irange",
        mlp(3, layers(*[f"{TANH}, irange: 1e-4"] * 3)),
    ),
    "zero from the start": ("vanishing_weights", "model.layers.0.irange", mlp(3, layers(*[f"{RELU}, irange: 0"] * 2))),
    "deep and small": (
        "vanishing_weights",
        "model.layers.0.irange",
        mlp(3, layers(*[f"{RELU}, irange: 0.05"] * 6), f"{RATE}0.03"),
    ),
    "deep sigmoids": ("vanishing_weights", "model.layers.0", mlp(3, layers(*[SIGMOID] * 7), f"{RATE}0.03")),
    "momentum at 2": ("rate_too_high", "algorithm.learning_rate", mlp(6, f"{RATE}2")),
    "plain at 10": ("rate_too_high", "algorithm.learning_rate", mlp(6, PLAIN, f"{RATE}10")),
    "tanh at 3, validation only": (
        "rate_too_high",
        "algorithm.learning_rate",
        mlp(8, layers(TANH), ONLY_VALID, f"{RATE}3"),
    ),
    "a rule's own rate": (
        "rate_too_high",
        "algorithm.learning_rule.learning_rate",
        mlp(6, f"{RATE}null", f"algorithm.learning_rule={obj('rules.RMSProp', 'learning_rate: 1')}"),
    ),
    "scheduled Adam at 1": ("rate_too_high", "algorithm.learning_rate", run("digits_adam", 0, f"{RATE}1")),
    "torch model at 3": ("rate_too_high", "algorithm.learning_rate", run("digits_torch", 4, f"{RATE}3")),
    "lstm at 3": (
        "rate_too_high",
        "algorithm.learning_rate",
        run("char_lstm", 3, *TEXT, f"{RATE}3", "model.layers.1.dim=32"),
    ),
    "thrown back": ("rate_too_high", "algorithm.learning_rate", mlp(8, ONLY_VALID, f"{RATE}0.5")),
    "sigmoid on a plateau": ("rate_too_low", "algorithm.learning_rate", mlp(8, layers(SIGMOID), f"{RATE}1e-3")),
    "momentum at 1e-5": ("rate_too_low", "algorithm.learning_rate", mlp(4, f"{RATE}1e-5")),
    "plain at 1e-3": ("rate_too_low", "algorithm.learning_rate", mlp(10, PLAIN, f"{RATE}1e-3")),
    "a rate of 0": ("rate_too_low", "algorithm.learning_rate", mlp(3, f"{RATE}0")),
    "a rate of 1e-10": ("rate_too_low", "algorithm.learning_rate", mlp(3, f"{RATE}1e-10")),
    "scheduled Adam at 1e-5": ("rate_too_low", "algorithm.learning_rate", run("digits_adam", 0, f"{RATE}1e-5")),
    "autoencoder at 1e-5": ("rate_too_low", "algorithm.learning_rate", run("denoising_autoencoder", 5, f"{RATE}1e-5")),
    "regression at 1e-5": (
        "rate_too_low",
        "algorithm.learning_rate",
        mlp(5, layers(TANH, last="Linear"), *arrays("values"), f"{RATE}1e-5"),
    ),
    "noisy labels": ("overfitting", "extensions", mlp(25, *arrays("noisy"), f"{RATE}0.02")),
    "noisy labels, validation only": (
        "overfitting",
        "extensions",
        mlp(25, *arrays("noisy"), ONLY_VALID, ADAM, f"{RATE}0.005"),
    ),
    "random labels": ("overfitting", "extensions", mlp(25, *arrays("random"), ONLY_VALID, f"{RATE}0.05")),
    "noisy regression": (
        "overfitting",
        "extensions.+",
        mlp(
            40,
            layers("RectifiedLinear dim: 128", last="Linear"),
            *arrays("scattered"),
            ADAM,
            f"{RATE}0.003",
            f"extensions=[{obj('extensions.TrainingDataMonitoring')}]",
        ),
    ),
    "relu at 1e6": ("diverged", "algorithm.learning_rate", mlp(5, layers(RELU, RELU), f"{RATE}1e6")),
    "regression at 2": (
        "diverged",
        "algorithm.learning_rate",
        mlp(30, layers(last="Linear"), *arrays("values"), PLAIN, f"{RATE}2"),
    ),
    "unmonitored": (
        "diverged",
        "algorithm.learning_rate",
        mlp(5, layers(RELU, last="Linear"), "algorithm.monitoring_dataset=null", f"{RATE}5"),
    ),
}

HEALTHY = {
    "one epoch": mlp(1),
    "two epochs": mlp(2),
    "no epoch": mlp(0, f"{EPOCHS}0"),
    "long": mlp(100, "algorithm.monitoring_batch_size=600"),
    "tanh": mlp(15, layers(TANH)),
    "sigmoid": mlp(15, layers(SIGMOID)),
    "plain": mlp(10, PLAIN),
    "plain and slower": mlp(20, PLAIN, f"{RATE}0.01"),
    "brisk": mlp(15, f"{RATE}0.3"),
    "brisk Adam": mlp(15, ADAM, f"{RATE}0.03"),
    "conv": mlp(5, layers(CONV), f"{RATE}0.05"),
    "deep": mlp(10, layers(*[RELU] * 6), f"{RATE}0.02"),
    "small weights": mlp(10, layers(*[f"{RELU}, irange: 0.05"] * 2, last="Softmax irange: 0")),
    "sparse": mlp(10, layers(f"{RELU}, sparse_init: 15"), f"{RATE}0.02"),
    "decay": mlp(10, decay(0.003)),
    "dropout": mlp(10, f"algorithm.cost={obj('costs.Dropout')}", f"{RATE}0.03"),
    "normalised": mlp(10, layers("Linear dim: 32", "BatchNormalization", "torch.nn.ReLU")),
    "often recorded": mlp(3, "monitor_every_n_batches=1", "algorithm.monitoring_batch_size=600"),
    "regression": mlp(15, layers(TANH, last="Linear"), *arrays("values"), f"{RATE}0.01"),
    "regression with a floor": mlp(10, layers(last="Linear"), *arrays("scattered"), f"{RATE}0.01"),
    "large targets": mlp(15, layers(last="Linear"), *arrays("prices"), f"{RATE}0.01"),
    "a recurrent layer that remembers in bits": run("research/rnn_rbm/rnn_rbm", 15, f"{RATE}0.01"),
    "confident sigmoid outputs": mlp(15, layers(RELU, last="Sigmoid"), f"{RATE}1"),
    "unmonitored": mlp(3, "algorithm.monitoring_dataset=null"),
    "stopped early": mlp(
        40,
        *arrays("noisy"),
        f"{RATE}0.02",
        f"extensions=[{obj('extensions.EarlyStopping', 'channel_name: valid_y_nll')}]",
    ),
}
