"""The workloads in learnkit, through ``Train``."""

import functools
import os

import torch
from workloads import CLASSES, KERNEL, MOMENTUM, ORDER_SEED, POOL, RATE

from learnkit import Train
from learnkit.algorithms import SGD
from learnkit.datasets import DefaultViewConverter, DenseDesignMatrix
from learnkit.engine import Engine, Settings, use_settings
from learnkit.launching.ranks import with_ranks
from learnkit.launching.workers import Workers
from learnkit.layers import ConvRectifiedLinear, RectifiedLinear, Softmax
from learnkit.models import MLP
from learnkit.rules import Momentum
from learnkit.termination import EpochCounter


def make_run(workload, engine, device="cpu", epochs=0, monitored=False, times=1, cost=None):
    X, labels = workload.make_data(times)
    view = DefaultViewConverter((workload.side, workload.side, 1)) if workload.is_conv else None
    dataset = DenseDesignMatrix(X=X, y=labels, y_labels=CLASSES, view_converter=view)
    if workload.is_conv:
        hidden = [ConvRectifiedLinear(width, KERNEL, POOL, tied_b=True) for width in workload.widths]
    else:
        hidden = [RectifiedLinear(width, max_col_norm=workload.max_norm) for width in workload.widths]
    algorithm = SGD(
        RATE,
        cost,
        batch_size=workload.batch_size,
        learning_rule=Momentum(momentum=MOMENTUM),
        termination_criterion=EpochCounter(epochs),
        monitoring_dataset=dataset if monitored else None,
        engine=engine,
        seed=ORDER_SEED,
    )
    run = Train(dataset, MLP([*hidden, Softmax(CLASSES)]), algorithm)
    with use_settings(Settings(device=device)):
        run.setup()
    for layer, weights in zip(run.model.layers, workload.make_weights(), strict=True):
        layer.set_weights(weights[:, :, ::-1, ::-1] if weights.ndim == 4 else weights.T)
    if workload.is_conv:  # It flattens maps with their channels last.
        top = workload.make_weights()[-1]
        run.model.layers[-1].set_weights(top.reshape(CLASSES, workload.widths[-1], -1).T.reshape(-1, CLASSES))
    return run


class Eager:
    engine = "eager"

    def __init__(self, workload, device):
        self.train = make_run(workload, self.engine, device)

    def run(self):
        self.train.algorithm.termination_criterion.max_epochs += 1
        self.train.main_loop()

    def get_loss(self):
        model, algorithm = self.train.model, self.train.algorithm
        batches = self.train.dataset.iterator(batch_size=algorithm.batch_size, data_specs=algorithm.data_specs)
        with torch.no_grad():
            device = model.get_params()[0].device
            return float(
                torch.stack([model.cost_from_X([part.to(device) for part in each]) for each in batches]).mean()
            )


class NoCompiler(Eager):
    """What ``auto`` does until it compiles, and for good on a machine that cannot."""

    @property
    def engine(self):
        return Engine("auto", compile_after=10**9)


class Compiled(Eager):
    engine = "compiled"

    def run(self):
        super().run()
        if not self.train.algorithm.ran_compiled():
            raise RuntimeError("The step did not compile, so there is nothing to compare.")


class TwoProcesses(NoCompiler):
    """As under ``--nproc 2``, each with the threads of one."""

    def __init__(self, workload, device):
        os.sched_setaffinity(0, range(os.cpu_count()))
        self._ranks = with_ranks(functools.partial(_follow, workload, device), Workers(2))
        self._ranks.__enter__()
        super().__init__(workload, device)

    def get_loss(self):
        self._ranks.__exit__(None, None, None)
        return super().get_loss()


def _follow(workload, device):
    follower = NoCompiler(workload, device)
    while True:
        follower.run()


class Monitoring:
    """One record of every channel."""

    engine = "compiled"

    def __init__(self, workload, device):
        self.train = make_run(workload, self.engine, device, monitored=True)
        self.run = self.train.model.monitor

    def get_loss(self):
        return self.train.model.monitor.channels["objective"].val_record[-1]


class EagerMonitoring(Monitoring):
    engine = "eager"
