"""Time whole processes, from the command to its end: learnkit with no options and empty caches, beside scripts.

Each trains the net of an example config on its data, and prints the loss and the error of the same sets after every
epoch. They take turns, and a ratio is the median over the rounds; the peers run in the first alone. It needs Linux, the
extra `benchmarks`, and for Fashion-MNIST the files of Debian's dataset-fashion-mnist.
"""

import argparse
import compileall
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from contestant import KEEP_FREED_MEMORY, place_caches

HERE = Path(__file__).absolute().parent
CONFIGS = HERE.parents[1] / "configs"
RUNS = ["digits_mlp:20", "digits_mlp:300", "digits_mlp:3000", "fashion_mlp:10", "fashion_convnet:2"]
PEERS = {"Lightning": "in_lightning", "JAX": "in_jax"}
MOST_ERROR = 0.15


class Outcome(NamedTuple):
    seconds: float
    megabytes: float


def run(words, folder):
    """Run Python with these ``words`` in ``folder``, which also has its caches."""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= place_caches(folder) | KEEP_FREED_MEMORY
    with open(Path(folder, "output.txt"), "w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        said = output.read()
    errors = re.findall(r"(?:valid|test): objective \S+ misclass ([\d.]+)", said)
    if status or not errors or float(errors[-1]) > MOST_ERROR:
        raise SystemExit(f"{' '.join(words)} did not learn, so its time means nothing:\n{said[-1000:]}")
    return Outcome(seconds, usage.ru_maxrss / 1024)


def train(name, epochs, *options, folder=CONFIGS):
    length = f"--set=algorithm.termination_criterion.max_epochs={epochs}"
    return ["-m", "learnkit", "train", str(folder / f"{name}.yaml"), length, *options]


def run_afresh(words):
    with tempfile.TemporaryDirectory() as folder:
        return run(words, folder)


def compare(name, epochs, options):
    """Print the plain script's seconds, the others' times as multiples of that, and learnkit's peak of memory too."""
    scripts = {"script": "plain"} | {peer: PEERS[peer] for peer in options.peers}
    if name == "fashion_convnet" and "JAX" in scripts:
        scripts["JAX"] = "convnet_in_jax"
    commands = {who: [str(HERE / "scripts" / f"{script}.py"), name, str(epochs)] for who, script in scripts.items()}
    commands["learnkit"] = train(name, epochs)
    turns = [commands] + [{who: commands[who] for who in ("script", "learnkit")}] * (options.rounds - 1)
    rounds = [{who: run_afresh(words) for who, words in turn.items()} for turn in turns]

    def find_ratio(who, measure):
        ratios = (getattr(each[who], measure) / getattr(each["script"], measure) for each in rounds if who in each)
        return f"{statistics.median(ratios):.2f}" if who in commands else ""

    seconds = statistics.median(each["script"].seconds for each in rounds)
    cells = [*(find_ratio(who, "seconds") for who in ("learnkit", *PEERS)), find_ratio("learnkit", "megabytes")]
    print(f"{name:16}{epochs:8,}{seconds:10.1f}", *(f"{cell:>10}" for cell in cells), flush=True)


def measure_compiling(rounds):
    def measure():
        with tempfile.TemporaryDirectory() as folder:
            usual = run(train("digits_mlp", 20), folder).seconds
            return [run(train("digits_mlp", 20, "--engine=compiled"), folder).seconds - usual for _ in range(2)]

    cold, warm = map(statistics.median, zip(*(measure() for _ in range(rounds)), strict=True))
    print(f"\n--engine compiled adds {cold:.1f} s to 20 epochs with a cold cache, and {warm:.1f} s with a warm one.")


def measure_memory():
    """All 60,000 training images are monitored here, where the script looks at 10,000."""
    script = run_afresh([str(HERE / "scripts" / "plain.py"), "fashion_mlp", "4"])
    config = (CONFIGS / "fashion_mlp.yaml").read_text().replace("dataset: !obj", "dataset: &train !obj", 1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "watching.yaml").write_text(config.replace("    test: ", "    train: *train\n    test: "))
        ratio = run(train("watching", 4, "--engine=eager", folder=Path(folder)), folder).megabytes / script.megabytes
    print(f"Eager, and monitoring the training set too, the peak memory is {ratio:.2f} times the script's.")


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/speed/whole_command.py", description=__doc__)
    parser.add_argument("--runs", nargs="*", default=RUNS, metavar="CONFIG:EPOCHS")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(CONFIGS.parent / "learnkit", quiet=1)  # As pip has done for the others.
    print(f"{'config':16}{'epochs':>8}{'script s':>10}", *(f"{title:>10}" for title in ("learnkit", *PEERS, "memory")))
    for name, epochs in (each.split(":") for each in options.runs):
        compare(name, int(epochs), options)
    measure_compiling(options.rounds)
    measure_memory()


if __name__ == "__main__":
    main()
