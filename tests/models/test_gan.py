import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import learnkit
from learnkit.algorithms import SGD, Alternating, Player
from learnkit.costs import DiscriminatorCost, GeneratorCost, SumOfCosts
from learnkit.datasets import DenseDesignMatrix, Digits
from learnkit.errors import InputError
from learnkit.layers import BatchNormalization, ConvElemwise, Linear, Sigmoid, SpaceConverter, Tanh
from learnkit.models import GAN, MLP, TorchModel
from learnkit.spaces import Conv2DSpace, VectorSpace
from learnkit.termination import EpochCounter
from tests.helpers import small_mlp

pytestmark = pytest.mark.usefixtures("float64")
POINTS = DenseDesignMatrix(X=np.random.RandomState(0).randn(20, 3) + 1)
COLOUR = Conv2DSpace((2, 5), 3)
# For each loss: the discriminator's cost from the real and the fake scores, and the generator's from the fake.
LOSSES = {
    "non_saturating": (
        lambda real, fake: -(real.sigmoid().log() + (1 - fake.sigmoid()).log()).mean(),
        lambda fake: F.binary_cross_entropy(fake.sigmoid(), torch.ones_like(fake)),
    ),
    "hinge": (
        lambda real, fake: ((1 - real).clamp(min=0) + (1 + fake).clamp(min=0)).mean(),
        lambda fake: -fake.mean(),
    ),
}


def small_gan(generator=None, discriminator=None, dataset=POINTS, noise_dim=2):
    model = GAN(generator or MLP([Tanh(4), Linear()]), discriminator or MLP([Tanh(4), Linear(irange=2)]), noise_dim)
    model.bind(dataset)
    return model


def alternating(loss="non_saturating", globs=("discriminator.*", "generator.*"), rate=0.1, **kwargs):
    players = {"d": Player(DiscriminatorCost(loss), globs[0], rate), "g": Player(GeneratorCost(loss), globs[1], rate)}
    return Alternating(players, batch_size=10, termination_criterion=EpochCounter(2), **kwargs)


def train(model, algorithm, dataset=POINTS):
    learnkit.Train(dataset, model, algorithm).main_loop()
    return model


@pytest.mark.parametrize("globs", [("discriminator.*", "generator.*"), ("*", "*")])
@pytest.mark.parametrize("loss", LOSSES)
def test_steps_equal_those_of_a_plain_pytorch_loop(loss, globs):
    torch.manual_seed(0)
    G, D = (nn.Sequential(nn.Linear(a, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, b)) for a, b in [(2, 3), (3, 1)])
    D[-1].weight.detach().mul_(5)  # So that some scores are past the hinge.
    model, algorithm = small_gan(TorchModel(copy.deepcopy(G)), TorchModel(copy.deepcopy(D))), alternating(loss, globs)
    algorithm.setup(model, POINTS)
    batches = torch.tensor(POINTS.X).split(7)

    torch.manual_seed(1)
    for real in batches:
        algorithm.step(real)
    torch.manual_seed(1)
    for real in batches:
        for net in (D, G):
            fake = G(torch.randn(len(real), 2))
            value = LOSSES[loss][0](D(real), D(fake)) if net is D else LOSSES[loss][1](D(fake))
            for parameter, gradient in zip(own := [*net.parameters()], torch.autograd.grad(value, own), strict=True):
                parameter.detach().sub_(0.1 * gradient)

    torch.testing.assert_close(model.generator.module.state_dict(), G.state_dict())
    torch.testing.assert_close(model.discriminator.module.state_dict(), D.state_dict())


@pytest.mark.parametrize("loss", LOSSES)
def test_costs_follow_their_formulas(loss):
    model, real = small_gan(), torch.tensor(POINTS.X)
    torch.manual_seed(0)
    fake = model.discriminator(model.generator(torch.randn(20, 2)))
    expected = LOSSES[loss][0](model.discriminator(real), fake), LOSSES[loss][1](fake)
    for cost, value in zip((DiscriminatorCost(loss), GeneratorCost(loss)), expected, strict=True):
        torch.manual_seed(0)
        torch.testing.assert_close(cost.expr(model, real), value)


def test_the_generator_still_learns_from_a_saturated_sigmoid():
    model = small_gan(discriminator=MLP([Sigmoid(init_bias=-1000)]))
    gradients, _ = GeneratorCost().get_gradients(model, torch.zeros(4, 3))
    assert gradients.value.item() == pytest.approx(1000, abs=5)
    torch.testing.assert_close(gradients[model.generator.layers[-1].b], -model.discriminator.layers[0].W[:, 0])


def test_a_sum_of_both_costs_gives_each_half_its_own_gradient():
    model, real, costs = small_gan(), torch.tensor(POINTS.X), [DiscriminatorCost(), GeneratorCost()]
    torch.manual_seed(0)
    apart = [cost.get_gradients(model, real)[0] for cost in costs]
    assert [set(each) for each in apart] == [set(model.discriminator.parameters()), set(model.generator.parameters())]
    torch.manual_seed(0)
    together, _ = SumOfCosts(costs).get_gradients(model, (real,))
    assert all(torch.equal(together[key], gradient) for each in apart for key, gradient in each.items())


def test_sampling_leaves_a_model_in_training_as_it_was():
    model = small_gan(MLP([Linear(4), BatchNormalization(), Linear()]))
    before = copy.deepcopy(model.state_dict())
    assert model.sample(5).numpy().shape == (5, 3)
    torch.testing.assert_close(model.state_dict(), before)
    assert all(module.training for module in model.modules())


def test_a_convolutional_discriminator_sees_flat_samples_as_the_datasets_images():
    digits = Digits("valid")
    model = small_gan(discriminator=MLP([ConvElemwise(2, 3), Linear()]), dataset=digits)
    noise = np.random.RandomState(0).randn(3, 2)
    expected = digits.get_topological_view(learnkit.predict(model.generator, noise))
    np.testing.assert_allclose(model.generate(noise).detach(), expected)


@pytest.mark.parametrize("nvis", [None, 30])
def test_a_dense_discriminator_cannot_tell_a_generated_colour_image_from_the_same_real_one(nvis):
    image = np.random.RandomState(0).rand(1, 2, 5, 3)
    dataset, generator = DenseDesignMatrix(topo_view=image), MLP([Linear(30), SpaceConverter("image", COLOUR)])
    model = small_gan(generator, MLP([Tanh(4), Linear(1, irange=2)], nvis=nvis), dataset)
    generator.set_param_values([np.zeros((2, 30)), image.ravel()])
    (real,) = dataset.iterator(batch_size=1, data_specs=model.get_monitoring_data_specs())
    torch.testing.assert_close(model.fprop(model.sample(1)), model.fprop(real))


def test_parts_with_their_own_sizes_need_no_dataset():
    model = GAN(MLP([Linear(3)], nvis=2), TorchModel(nn.Sequential(nn.Linear(3, 1), nn.Flatten(0)), VectorSpace(3)))
    assert learnkit.predict(model, model.sample(4)).shape == (4, 1)


def test_monitoring_draws_new_fakes_and_watches_every_layer():
    model = train(small_gan(), alternating(rate=0.0, monitoring_dataset=POINTS))
    records = {name: channel.val_record for name, channel in model.monitor.channels.items()}
    assert records["real_score"] == pytest.approx([learnkit.predict(model, POINTS.X).mean()] * 3)
    assert all(len(set(records[name])) == 3 for name in ("fake_score", "d_objective", "g_objective"))
    assert {"generator_h0_col_norms_max", "discriminator_h0_mean_x_mean_u"} <= records.keys()


def test_misclass_counts_real_and_fake_alike():
    model = small_gan(MLP([Linear(irange=0, init_bias=-1)]), MLP([Linear()]))
    model.discriminator.set_param_values([np.ones((3, 1)), np.zeros(1)])
    real = torch.tensor([[1.0] * 3, [-1.0] * 3])
    assert model.get_monitoring_channels(real)["discriminator_misclass"] == 0.25


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: small_gan(nn.Linear(2, 3)), "generator must be a Model, not Linear. Wrap"),
        (lambda: small_gan(both := MLP([Linear()]), both), "one and the same"),
        (lambda: small_gan(noise_dim=None), "needs noise_dim"),
        (lambda: small_gan(MLP([Linear()], nvis=5)), "noise_dim is 2, but the generator takes 5"),
        (lambda: small_gan(MLP([Linear(4)])), "makes 4 numbers, but an example has 3"),
        (lambda: small_gan(discriminator=MLP([Linear()], nvis=4)), r"discriminator takes VectorSpace\(dim=4\)"),
        (lambda: small_gan(discriminator=MLP([Linear(2)])), "one score for each example, but it gives 2"),
        (lambda: GAN(MLP([Linear()]), MLP([Linear()]), 2).sample(1), "bind it to a dataset"),
        (lambda: small_gan(discriminator=MLP([Linear(1), nn.Sigmoid()])), "leave out its final torch.nn.Sigmoid"),
        (lambda: small_gan(discriminator=TorchModel(nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()))), "is a logit"),
        (lambda: small_gan().sample(0), "num_samples must be"),
        (lambda: GeneratorCost("hing"), "Did you mean 'hinge'"),
        (lambda: train(small_gan(), SGD(0.1, batch_size=5)), "Alternating"),
        (lambda: train(small_mlp(), SGD(0.1, GeneratorCost(), batch_size=5)), "needs a GAN, not MLP"),
        (lambda: train(small_gan(), alternating(globs=("generator.*", "discriminator.*"))), r"discriminator\.\*"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
