"""Each rewrite gives what PyTorch's own operation does, in values and in strides."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from learnkit.engine import Engine, rewrites
from learnkit.engine.recording import Recording
from learnkit.engine.rewrites import REWRITES, rewrite


def images(*shape):
    """With many ties, so that it shows which cell of a pool wins."""
    return torch.randint(3, shape, dtype=torch.float64).to(memory_format=torch.channels_last)


def with_gradients(function):
    def run(*inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        output = function(*inputs)
        return output.detach(), *torch.autograd.grad(output.sin().sum(), inputs)

    return run


def pooling(*args, **kwargs):
    return with_gradients(lambda x: F.max_pool2d(x, *args, **kwargs))


def matrices(*shapes):
    return [torch.randn(shape, dtype=torch.float64) for shape in shapes]


CASES = {
    "narrow product": lambda: (with_gradients(torch.addmm), matrices(3, (20, 17), (17, 3))),
    "wide product": lambda: (with_gradients(torch.addmm), matrices(18, (4, 17), (17, 18))),
    "scaled product": lambda: (lambda *x: torch.addmm(*x, beta=0.5, alpha=2), matrices(3, (20, 17), (17, 3))),
    "scaled columns": lambda: (lambda W: W.clone().mul_(W.square().sum(0, keepdim=True).sqrt()), matrices((70, 3))),
    "single numbers": lambda: (lambda W, x: (W / (x.abs() ** x / x.abs().sqrt()), x / x), matrices((9, 3), ())),
    "tall columns": lambda: (lambda W: (W.sum(0), W.sum(0, keepdim=True), W[3:].sum(0)), matrices((260, 3))),
    "grey convolution": lambda: (with_gradients(F.conv2d), [images(2, 1, 6, 5), *matrices((4, 1, 3, 3))]),
    "colour convolution": lambda: (with_gradients(F.conv2d), [images(2, 3, 6, 5), *matrices((4, 3, 3, 3))]),
    "tiled pools": lambda: (pooling((2, 3), ceil_mode=True), [images(2, 3, 4, 6)]),
    "pools over the edge": lambda: (pooling(2, ceil_mode=True), [images(2, 3, 5, 4)]),
    "overlapping pools": lambda: (pooling(2, 1), [images(2, 3, 4, 4)]),
    "padded pools": lambda: (pooling(2, padding=1), [images(2, 3, 4, 4)]),
    "dilated pools": lambda: (pooling(2, dilation=2), [images(2, 3, 6, 6)]),
    "channels first": lambda: (pooling(2), [images(2, 3, 4, 4).contiguous()]),
    "indices": lambda: (lambda x: F.max_pool2d(x, 2, return_indices=True), [images(2, 3, 4, 4)]),
}


def record(name):
    torch.manual_seed(0)
    function, inputs = CASES[name]()
    return Recording(function, inputs)


@pytest.mark.parametrize("name", CASES)
def test_the_rewritten_graph_gives_the_same(name):
    recording = record(name)
    with torch.no_grad():
        outputs = rewrite(recording.build_graph())(*recording.state, *recording.arguments)
    torch.testing.assert_close(list(outputs), recording.outputs, rtol=1e-12, atol=1e-12, check_stride=True)


def test_every_rewrite_has_a_case():
    used = {node.target for name in CASES for node in record(name).build_graph().graph.nodes}
    assert REWRITES.keys() <= used


@pytest.mark.parametrize(
    "name", [name if name == "tiled pools" else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_native_code_gives_the_same(name):
    function, inputs = CASES[name]()
    compiled = Engine("compiled").function(function, name)
    torch.testing.assert_close(compiled(*inputs), function(*inputs), rtol=1e-12, atol=1e-12)
    assert compiled.ran_compiled


@pytest.mark.usefixtures("backend")
def test_a_program_is_right_when_two_inputs_share_memory():
    whole = torch.zeros(4)
    half = whole[:2]

    def shift(x):
        half.add_(x)
        return whole * 2, half

    function = Engine("compiled").function(shift, "shifting")
    function(torch.ones(2))
    assert [each.tolist() for each in function(torch.ones(2))] == [[4, 4, 0, 0], [2, 2]]
    assert function.ran_compiled or torch.__version__ < "2.13"  # That gives the whole for the half, and is refused.


LAYOUTS = {
    "rows": lambda rows, columns: torch.randn(rows, columns),
    "columns": lambda rows, columns: torch.randn(columns, rows).t(),
    "every other": lambda rows, columns: torch.randn(rows, 2 * columns + 1)[:, 1::2],
    "one row repeated": lambda rows, columns: torch.randn(columns).expand(rows, columns),
    "further on": lambda rows, columns: torch.randn(rows + 3, columns)[3:],
}
needs_onednn = pytest.mark.skipif(rewrites.ONEDNN_LINEAR is None, reason="This PyTorch has no oneDNN.")


@needs_onednn
@pytest.mark.parametrize(("left", "right"), list(itertools.product(LAYOUTS, repeat=2)))
def test_onednn_multiplies_matrices_however_they_lie(monkeypatch, left, right):
    monkeypatch.setattr(rewrites, "_is_onednn_faster", lambda: True)
    left, right = LAYOUTS[left](130, 129), LAYOUTS[right](129, 131)
    expected = (left.double() @ right.double()).float()
    product = REWRITES[torch.ops.aten.mm.default](left, right)
    torch.testing.assert_close(product, expected, rtol=1e-4, atol=1e-4, check_stride=True)


@needs_onednn
@pytest.mark.slow
def test_native_code_gives_onednn_the_weights_as_they_are_now(monkeypatch):
    monkeypatch.setattr(rewrites, "_is_onednn_faster", lambda: True)
    function, inputs = with_gradients(torch.addmm), [each.float() / 9 for each in matrices(131, (130, 129), (129, 131))]
    compiled = Engine("compiled").function(function, "a large product")
    for _ in range(2):
        torch.testing.assert_close(compiled(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)
        inputs[2].neg_()
    assert compiled.ran_compiled
