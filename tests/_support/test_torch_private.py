"""PyTorch's private names are in one file, and learnkit trains without them."""

import ast
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from learnkit.rules import Momentum
from tests.helpers import ROOT, small_run

PRIVATE = re.compile(r"_[A-Za-z]\w*(?<!__)$")
MEMBERS = {name for kind in (torch.nn.Module(), torch.Tensor) for name in dir(kind) if PRIVATE.match(name)}


def find_private_names(source):
    tree = ast.parse(source)
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    own |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    paths = [ast.unparse(node) for node in attributes]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            paths += [".".join(filter(None, [getattr(node, "module", ""), each.name])) for each in node.names]
    by_path = [path for path in paths if re.match(r"(torch|nn|F|Tensor|dist|fx)(\.\w+)*\._[A-Za-z]", path)]
    return by_path + [node.attr for node in attributes if node.attr in MEMBERS - own]


def test_the_search_finds_each_spelling():
    source = "from torch.utils._pytree import tree_map\ntorch._foreach_add(a, b)\nlayer._modules\nnn.Module.__init__"
    assert set(find_private_names(source)) == {"torch.utils._pytree.tree_map", "torch._foreach_add", "_modules"}


def test_no_other_file_has_one():
    files = [file for file in (ROOT / "learnkit").rglob("*.py") if file.name != "torch_private.py"]
    found = {str(file.relative_to(ROOT)): find_private_names(file.read_text()) for file in files}
    assert {file: names for file, names in found.items() if names} == {}


PROGRAM = """
import sys, numpy, torch
import torch.utils._python_dispatch, torch.utils._pytree
{removal}
from tests.helpers import small_run, blobs
from learnkit.rules import Momentum
rule = Momentum(momentum=0.5, nesterov_momentum=True)
run = small_run(learning_rule=rule, engine="compiled", monitoring_dataset=blobs(), train={{"run_dir": "run"}})
run.main_loop()
assert not run.algorithm.ran_compiled()
numpy.save("weights.npy", run.model.get_param_vector())
"""
REMOVALS = {
    "TorchDispatchMode": """
del torch.utils._python_dispatch.TorchDispatchMode, torch.utils._pytree.tree_structure
del torch.nn.modules.batchnorm._BatchNorm
for name in [name for name in vars(torch) if name.startswith("_foreach_")]:
    delattr(torch, name)
""",
    "torch._inductor.compile_fx": "sys.modules['torch._inductor.compile_fx'] = None",
}


@pytest.mark.slow
@pytest.mark.parametrize("missing", REMOVALS)
def test_without_them_it_trains_eagerly_to_the_same_weights(missing, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    program = PROGRAM.format(removal=REMOVALS[missing])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "eagerly, because" in done.stderr
    assert missing in done.stderr
    (run := small_run(learning_rule=Momentum(momentum=0.5, nesterov_momentum=True))).main_loop()
    np.testing.assert_allclose(np.load("weights.npy"), run.model.get_param_vector(), atol=1e-6)
