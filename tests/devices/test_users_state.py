"""State that users' classes make during training comes back from a checkpoint on the device where it was."""

import torch

from learnkit.costs import Default
from learnkit.extensions import TrainExtension
from learnkit.rules import StepRule
from tests.devices.checks import check_resuming, on_each_device
from tests.helpers import small_run

CUTS = [3, 6]


class Smooth(StepRule):
    def __init__(self):
        self.last = {}

    def compute_step(self, parameter, previous_step):
        self.last[parameter] = 0.5 * self.last.get(parameter, 0) + previous_step
        return self.last[parameter]


class Centred(Default):
    def __init__(self):
        self.mean = None

    def expr(self, model, data):
        X, targets = data
        self.mean = X.mean(0) if self.mean is None else 0.9 * self.mean + 0.1 * X.mean(0)
        return super().expr(model, (X - self.mean, targets))


class Averages(TrainExtension):
    def __init__(self):
        self.averages = {}

    def after_batch(self, batch):
        for name, parameter in self.main_loop.model.named_parameters():
            self.averages[name] = 0.5 * self.averages.get(name, 0) + 0.5 * parameter.detach()


class History(TrainExtension):
    """Keeps each batch's mean on the CPU to spare the GPU's memory, and their sum on the GPU."""

    def __init__(self):
        self.means = self.total = None

    def after_batch(self, batch):
        mean = batch[0].mean(0, keepdim=True)
        self.means = mean.cpu() if self.means is None else torch.cat([self.means, mean.cpu()])
        self.total = mean if self.total is None else self.total + mean


def check_extension(kind, device):
    """Its tensors must end as in the unbroken run, and on the same devices. Returns the resumed run's extension."""
    runs = check_resuming(lambda: small_run(extensions=[kind()]), device, CUTS)
    whole, resumed = (run.extensions[0] for run in runs)
    for name in vars(kind()):
        torch.testing.assert_close(getattr(resumed, name), getattr(whole, name), rtol=0, atol=0)
    return resumed


@on_each_device(usually="simulated cuda")
def test_a_rule_that_makes_its_state_at_the_first_step(device):
    check_resuming(lambda: small_run(learning_rule=Smooth()), device, CUTS)


@on_each_device(usually="simulated cuda")
def test_a_cost_whose_mean_begins_as_none(device):
    check_resuming(lambda: small_run(cost=Centred()), device, CUTS)


@on_each_device(usually="simulated cuda")
def test_an_extension_with_a_dict_of_averages(device):
    assert {each.device.type for each in check_extension(Averages, device).averages.values()} == {device}


@on_each_device(usually="simulated cuda")
def test_a_tensor_that_is_kept_on_the_cpu_stays_there(device):
    history = check_extension(History, device)
    assert (history.means.device.type, history.total.device.type, len(history.means)) == ("cpu", device, 8)
