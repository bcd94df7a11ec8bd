"""How long the command takes to answer ``--help``, and to reach its first update beyond ``import torch``."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = Path(__file__).parents[2] / "configs" / "digits_mlp.yaml"
LEAVE = "import os\nos._exit(0)\n"
STOPPER = """
import os
from learnkit.extensions import TrainExtension

class Leave(TrainExtension):
    def after_batch(self, batch):
        os._exit(0)
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stopper.py").write_text(STOPPER)
        Path(folder, "digits.yaml").write_text(CONFIG.read_text() + "extensions: [!obj:stopper.Leave {}]\n")
        commands = {
            "help": ["-m", "learnkit", "--help"],
            "torch": ["-c", f"import torch\n{LEAVE}"],
            "update": ["-m", "learnkit", "train", "digits.yaml", "--device", "cpu"],
        }
        rounds = [{name: run(words, folder) for name, words in commands.items()} for _ in range(7)]
    print(f"\nlearnkit --help takes {statistics.median(each['help'] for each in rounds):.2f} s.")
    print(
        f"import torch takes {statistics.median(each['torch'] for each in rounds):.2f} s, and the digits' first", end=""
    )
    print(f" update comes {statistics.median(each['update'] - each['torch'] for each in rounds):.2f} s later.")


def run(words, folder):
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
