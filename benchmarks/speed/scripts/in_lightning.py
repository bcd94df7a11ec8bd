"""The plain script's net, optimiser and batches, under Lightning with all its extras off."""

import lightning
import torch.nn.functional as F
from plain import Parts
from problems import read_arguments


class Module(lightning.LightningModule):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts
        self.net = parts.net

    def training_step(self, batch, index):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def on_train_epoch_end(self):
        self.parts.report(self.current_epoch + 1)

    def configure_optimizers(self):
        return self.parts.optimizer


class Batches:
    def __init__(self, module):
        self.module = module

    def __iter__(self):
        return self.module.parts.draw_batches(self.module.current_epoch)


problem, epochs = read_arguments()
module = Module(Parts(problem))
lightning.Trainer(accelerator="cpu", devices=1, max_epochs=epochs, barebones=True).fit(module, Batches(module))
