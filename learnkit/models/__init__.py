"""Models: the networks that an algorithm trains, and the corruptors that some of them use."""

from learnkit._support.docstrings import complete_all
from learnkit.models.autoencoders import (
    AbstractAutoencoder,
    Autoencoder,
    ContractiveAutoencoder,
    DeepComposedAutoencoder,
    DenoisingAutoencoder,
    HigherOrderContractiveAutoencoder,
    StackedDenoisingAutoencoder,
    UntiedAutoencoder,
)
from learnkit.models.base import Model
from learnkit.models.blocks import Block, StackedBlocks
from learnkit.models.common_arguments import COMMON
from learnkit.models.corruptors import (
    BinomialCorruptor,
    BinomialSampler,
    ComposedCorruptor,
    Corruptor,
    DropoutCorruptor,
    DummyCorruptor,
    GaussianCorruptor,
    MultinomialSampler,
    OneHotCorruptor,
    SaltPepperCorruptor,
)
from learnkit.models.dbm import DBM
from learnkit.models.ensemble import Ensemble
from learnkit.models.gan import GAN
from learnkit.models.gated import DenoisingFactoredGatedAutoencoder, FactoredGatedAutoencoder
from learnkit.models.layer_outputs import get_layer_output
from learnkit.models.mlp import MLP, SoftmaxRegression
from learnkit.models.module_model import ModuleModel
from learnkit.models.rbm import RBM, GaussianBinaryRBM
from learnkit.models.rnn import RNN, sample_text
from learnkit.models.torch_model import TorchModel
from learnkit.models.vae import VAE

__all__ = [
    "DBM",
    "GAN",
    "MLP",
    "RBM",
    "RNN",
    "VAE",
    "AbstractAutoencoder",
    "Autoencoder",
    "BinomialCorruptor",
    "BinomialSampler",
    "Block",
    "ComposedCorruptor",
    "ContractiveAutoencoder",
    "Corruptor",
    "DeepComposedAutoencoder",
    "DenoisingAutoencoder",
    "DenoisingFactoredGatedAutoencoder",
    "DropoutCorruptor",
    "DummyCorruptor",
    "Ensemble",
    "FactoredGatedAutoencoder",
    "GaussianBinaryRBM",
    "GaussianCorruptor",
    "HigherOrderContractiveAutoencoder",
    "Model",
    "ModuleModel",
    "MultinomialSampler",
    "OneHotCorruptor",
    "SaltPepperCorruptor",
    "SoftmaxRegression",
    "StackedBlocks",
    "StackedDenoisingAutoencoder",
    "TorchModel",
    "UntiedAutoencoder",
    "get_layer_output",
    "sample_text",
]

complete_all(globals(), COMMON)
