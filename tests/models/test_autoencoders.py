import numpy as np
import pytest
import torch
from torch.autograd.functional import jacobian

import learnkit
from learnkit import InputError, costs, models
from learnkit.layers import PretrainedLayer, Softmax, Tanh
from learnkit.models import MLP, RBM, Autoencoder, StackedBlocks
from tests.helpers import blobs, small_run

pytestmark = pytest.mark.usefixtures("float64")
X = np.random.RandomState(0).rand(6, 5)


def coder(nvis=5, nhid=3, kind=Autoencoder, **kwargs):
    model = kind(nvis=nvis, nhid=nhid, **{"act_enc": "tanh", "irange": 0.8, **kwargs})
    model.set_param_vector(np.random.RandomState(nhid).randn(len(model.get_param_vector())))
    return model


class Shift(models.Corruptor):
    def corrupt(self, x):
        return x + self.corruption_level


def jacobians(model, rows):
    return torch.stack([jacobian(lambda x: model.encode(x[None])[0], row).T for row in torch.tensor(rows)])


@pytest.mark.parametrize("activation", ["sigmoid", "softplus", "relu", None, torch.nn.Mish()])
def test_penalties_equal_those_of_the_full_jacobian(activation):
    kind = models.HigherOrderContractiveAutoencoder
    model = coder(kind=kind, corruptor=Shift(0.4), num_corruptions=3, act_enc=activation)
    clean, moved = jacobians(model, X), jacobians(model, X + 0.4)
    with torch.no_grad():
        torch.testing.assert_close(model.jacobian_h_x(X), clean)
        torch.testing.assert_close(model.contraction_penalty(X), clean.square().sum((1, 2)).mean())
        torch.testing.assert_close(model.higher_order_penalty(X), (clean - moved).square().mean())


def test_denoising_corrupts_only_what_it_reconstructs():
    plain, noisy = coder(), coder(kind=models.DenoisingAutoencoder, corruptor=Shift(1))
    assert torch.equal(noisy.eval().reconstruct(X), plain.reconstruct(X + 1))
    assert torch.equal(noisy.encode(X), plain.encode(X))


def test_stack_corrupts_once_and_decodes_in_reverse():
    outer, inner = coder(kind=models.DenoisingAutoencoder, corruptor=Shift(0.5)), coder(3, 2)
    names = ("weights", "hidbias", "w_prime", "visbias")
    W, hb, Wprime, vb = ([getattr(each, name).detach().numpy() for each in (outer, inner)] for name in names)
    code = np.tanh(np.tanh((X + 1) @ W[0] + hb[0]) @ W[1] + hb[1])
    found = models.StackedDenoisingAutoencoder([outer, inner], Shift(1)).reconstruct(X)
    np.testing.assert_allclose(found.detach(), (code @ Wprime[1] + vb[1]) @ Wprime[0] + vb[0])


def test_untied_copy_starts_the_same_and_shares_nothing():
    tied = coder(tied_weights=True)
    untied, before = models.UntiedAutoencoder(tied), tied.get_param_vector()
    torch.testing.assert_close(untied.reconstruct(X), tied.reconstruct(X))
    small_run(model=untied, cost=costs.MeanSquaredReconstructionError(), learning_rate=0.001).main_loop()
    assert not torch.allclose(untied.W.T, untied.Wprime)
    np.testing.assert_equal(tied.get_param_vector(), before)


def test_size_from_the_dataset_gives_the_same_weights():
    late = Autoencoder(nhid=3)
    late.bind(blobs())
    np.testing.assert_equal(late.get_param_vector(), Autoencoder(5, 3).get_param_vector())
    assert list(late.get_named_params()) == ["vb", "hb", "W", "Wprime"]


def test_activations_given_as_functions_or_modules_are_saved():
    model = coder(act_enc=torch.tanh, act_dec=torch.nn.PReLU())
    learnkit.save("model.pkl", model)
    assert torch.equal(learnkit.load("model.pkl").reconstruct(X), model.reconstruct(X))


def test_costs_stay_finite_when_units_saturate():
    model = coder(act_enc="relu", act_dec="sigmoid")
    model.hb.detach().fill_(-100)
    model.vb.detach().fill_(-1000)
    ones = torch.ones(2, 5)
    assert costs.MeanBinaryCrossEntropy().expr(model, ones).item() == pytest.approx(5000)
    assert costs.SparseActivation(1, 0.1).expr(model, ones).isfinite()


def test_gated_denoising_cost_compares_with_the_clean_pair():
    model = models.DenoisingFactoredGatedAutoencoder(Shift(1), 4, 2, nvisx=5, nvisy=3, irange=0.5)
    x, y = X, X[:, :3] ** 2
    wxf, wyf, whf_in, whf, *_ = model.get_param_values()
    of_x, of_y = (x + 1) @ wxf, (y + 1) @ wyf
    gates = (of_x * of_y) @ whf_in.T @ whf
    expected = (np.sum((x - (of_y * gates) @ wxf.T) ** 2) + np.sum((y - (of_x * gates) @ wyf.T) ** 2)) / 2 / len(x)
    assert costs.SymmetricMSRE().expr(model, (torch.tensor(x), torch.tensor(y))).item() == pytest.approx(expected)


def test_stacked_blocks_give_every_stage():
    first, last = coder(), RBM(nhid=2)
    stack = StackedBlocks([first, Shift(1), last])
    assert [tuple(stage.shape) for stage in stack(X)] == [(6, 5), (6, 3), (6, 3), (6, 2)]
    np.testing.assert_array_equal(stack.perform(X), last.perform(first.perform(X) + 1), strict=True)
    assert not stack.perform(torch.tensor(X, dtype=torch.float32)).requires_grad


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("make_content", [coder, lambda: RBM(5, 3), lambda: MLP([Tanh(3)], nvis=5)])
def test_pretrained_layer_trains_unless_frozen(make_content, frozen):
    content = make_content()
    before, features = content.get_param_vector(), learnkit.predict(content, X)
    model = MLP([PretrainedLayer(layer_content=content, freeze_params=frozen), Softmax(3)], nvis=5)
    np.testing.assert_equal(model.get_layer_output(X, "h0").detach().numpy(), features)
    small_run(model=model, cost=costs.SumOfCosts([costs.Default(), costs.WeightDecay(0.1)])).main_loop()
    assert np.array_equal(content.get_param_vector(), before) == frozen
    assert model.train().training and content.training != frozen


def test_pretrained_layer_leaves_out_its_contents_constraints():
    content = MLP([Tanh(3, irange=5, max_col_norm=0.1)], nvis=5)
    small_run(model=MLP([PretrainedLayer("body", content), Softmax()])).main_loop()
    assert np.linalg.norm(content.get_weights(), axis=0).min() > 1


def train(model, cost):
    small_run(model=model, cost=cost).main_loop()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Autoencoder(5), "needs nhid"),
        (lambda: Autoencoder(5, 3, "sigmod"), "Did you mean 'sigmoid'"),
        (lambda: Autoencoder(5, 3, torch.nn.Tanh), "a built module"),
        (lambda: Autoencoder(5, 3, irange=0.1, istdev=0.1), "only one of irange and istdev"),
        (lambda: Autoencoder(nhid=3).encode(X), "no output_space yet"),
        (lambda: models.DenoisingAutoencoder(0.3, 5, 3), "must be a Corruptor.*BinomialCorruptor"),
        (lambda: models.ContractiveAutoencoder(5, 3, "softmax"), "elementwise"),
        (lambda: models.UntiedAutoencoder(coder()), "tied_weights"),
        (lambda: models.DeepComposedAutoencoder([coder(), coder(4, 2)]), "Stage 1 .* takes 4 inputs, but is given 3"),
        (lambda: models.FactoredGatedAutoencoder(3, 2, nvisx=4), "both nvisx and nvisy"),
        (lambda: StackedBlocks(["first.pkl"]), "Item 0 of layers is a str"),
        (lambda: PretrainedLayer("h", "first.pkl"), "!pkl:"),
        (lambda: MLP([PretrainedLayer("h", coder())], nvis=4), "'h' was trained on .*5.*given .*4"),
        (lambda: costs.SparseActivation(1, 0), "above 0 and below 1"),
        (lambda: train(coder(), costs.MeanBinaryCrossEntropy()), "act_dec is linear"),
        (lambda: train(coder(), costs.SymmetricMSRE()), "needs a gated autoencoder"),
        (lambda: train(MLP([Softmax()]), costs.MeanSquaredReconstructionError()), "needs an autoencoder"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
