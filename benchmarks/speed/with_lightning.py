"""The hand-written loop's net, optimiser and batches, under Lightning with all its extras off."""

import logging
import warnings

import lightning
from with_torch import HandWritten


class Module(lightning.LightningModule):
    def __init__(self, parts):
        super().__init__()
        self.parts, self.net = parts, parts.net

    def training_step(self, batch, index):
        return self.parts.compute_loss(*batch)

    def on_train_batch_end(self, *arguments):
        self.parts.limit_norms()

    def configure_optimizers(self):
        return self.parts.optimizer


class Lightning(HandWritten):
    def __init__(self, workload, device):
        super().__init__(workload, device)
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        self.module = Module(self)
        self.trainer = lightning.Trainer(accelerator=device, devices=1, max_epochs=0, barebones=True)

    def __iter__(self):
        return self.draw_batches()

    def __len__(self):
        return self.workload.batches

    def run(self):
        self.trainer.fit_loop.max_epochs += 1
        self.trainer.fit(self.module, self)
        self.net.to(self.X.device)  # Lightning leaves it on the CPU.
