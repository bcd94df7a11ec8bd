"""The tables of names, and what is said of the names that are not in them."""

import pkgutil
import re
from pathlib import Path

import pytest

from learnkit._support.signatures import get_parameters
from learnkit.compat.arguments import RULES
from learnkit.compat.lacking import LACKING
from learnkit.compat.names import NAMES

# What public configs name, with the arguments beyond the obvious ones that they give.
IN_THE_WILD = {
    "train": "Train:extensions,save_freq,save_path",
    "monitor": "push_monitor read_channel get_channel",
    "training_algorithms.sgd": "SGD:monitoring_batches,update_callbacks,train_iteration_mode,monitor_iteration_mode,"
    "batches_per_iter,seed ExponentialDecay LinearDecayOverEpoch MonitorBasedLRAdjuster OneOverEpoch Momentum",
    "training_algorithms.bgd": "BGD:line_search_mode,conjugate,updates_per_batch,reset_conjugate,reset_alpha",
    "training_algorithms.learning_rule": "Momentum MomentumAdjustor AdaDelta AdaGrad RMSProp",
    "termination_criteria": "MonitorBased EpochCounter And ChannelTarget MatchChannel",
    "train_extensions.best_params": "MonitorBasedSaveBest",
    "train_extensions.window_flip": "WindowAndFlip",
    "train_extensions.roc_auc": "RocAucChannel",
    "train_extensions.live_monitoring": "LiveMonitoring",
    "models.mlp": "MLP:batch_size,input_space,nvis,input_source Softmax:max_col_norm,istdev Linear Sigmoid Tanh "
    "RectifiedLinear:sparse_init,max_col_norm ConvRectifiedLinear:max_kernel_norm,border_mode,tied_b,kernel_stride "
    "PretrainedLayer SpaceConverter CompositeLayer FlattenerLayer SoftmaxPool LinearGaussian Conv2DSpace",
    "models.maxout": "MaxoutConvC01B:pad,tied_b,max_kernel_norm,W_lr_scale,b_lr_scale Maxout MaxoutLocalC01B",
    "models.softmax_regression": "SoftmaxRegression",
    "models.autoencoder": "DenoisingAutoencoder Autoencoder DeepComposedAutoencoder ContractiveAutoencoder",
    "autoencoder": "DenoisingAutoencoder",
    "corruption": "BinomialCorruptor GaussianCorruptor",
    "models.rbm": "GaussianBinaryRBM RBM",
    "models.dbm": "DBM BinaryVector BinaryVectorMaxPool GaussianVisLayer Softmax",
    "models.dbm.layer": "BinaryVector BinaryVectorMaxPool GaussianVisLayer Softmax",
    "costs.dbm": "VariationalPCD TorontoSparsity WeightDecay",
    "costs.cost": "SumOfCosts MethodCost:method",
    "costs.mlp": "Default WeightDecay:coeffs L1WeightDecay",
    "costs.mlp.dropout": "Dropout:input_scales",
    "costs.mlp.missing_target_cost": "MissingTargetCost",
    "costs.autoencoder": "MeanSquaredReconstructionError",
    "costs.ebm_estimation": "SMD",
    "space": "Conv2DSpace:axes VectorSpace CompositeSpace IndexSpace",
    "datasets": "DenseDesignMatrix",
    "datasets.mnist": "MNIST",
    "datasets.transformer_dataset": "TransformerDataset",
    "datasets.csv_dataset": "CSVDataset",
    "datasets.binarizer": "Binarizer",
    "datasets.cifar10": "CIFAR10",
    "datasets.zca_dataset": "ZCA_Dataset",
    "datasets.hdf5": "HDF5Dataset",
    "datasets.npy_npz": "NpzDataset",
    "datasets.svhn": "SVHN_On_Memory SVHN",
    "datasets.tfd": "TFD",
    "datasets.binarized_mnist": "BinarizedMNIST",
    "datasets.preprocessing": "Standardize GlobalContrastNormalization Pipeline ShuffleAndSplit ZCA MakeUnitNorm",
    "blocks": "StackedBlocks",
    "base": "StackedBlocks",
    "expr.normalize": "CrossChannelNormalization",
    "cross_validation": "TrainCV",
    "sandbox.rnn.models.rnn": "Recurrent",
    "sandbox.nlp.models.mlp": "ProjectionLayer",
}


def test_what_public_configs_name_is_there():
    for module, entries in IN_THE_WILD.items():
        for name, _, arguments in (entry.partition(":") for entry in entries.split()):
            parameters, _ = get_parameters(pkgutil.resolve_name(NAMES[f"pylearn2.{module}.{name}"]))
            assert set(filter(None, arguments.split(","))) <= parameters.keys(), name


def test_the_tables_speak_of_things_that_exist():
    advised = re.findall(r"(?:learnkit|torch)(?:\.\w+)+", " ".join(LACKING.values()))
    for name in {*NAMES.values(), *advised}:
        assert callable(pkgutil.resolve_name(name))
    assert {f"learnkit.{name}" for name in RULES} <= set(NAMES.values())
    assert not LACKING.keys() & NAMES.keys()


def test_every_name_that_convert_writes_is_public():
    for name in {*NAMES.values(), "learnkit.compat.DropoutMLP", "learnkit.compat.RankedCSVDataset"}:
        package, _, last = name.rpartition(".")
        assert last in pkgutil.resolve_name(package).__all__, name


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("models.gsn.GSN", "not have Pylearn2's pylearn2.models.gsn.GSN. The nearest is learnkit.models.Denoising"),
        ("models.dbm.CompositeLayer", "Pylearn2's pylearn2.models.dbm.CompositeLayer. The nearest is learnkit.models."),
        ("costs.mlp.MeanSquaredReconstructionError", "That is now learnkit.costs.MeanSquaredReconstructionError."),
        ("datasets.mnist.MNITS", "Did you mean 'pylearn2.datasets.mnist.MNIST'?"),
        ("costs.mlp.Homemade", "a private copy"),
    ],
)
def test_a_class_that_learnkit_lacks_is_reported_as_such(command, name, words):
    Path("old.yaml").write_text(f"!obj:pylearn2.{name} {{size: 3}}")
    status, _, err = command("check", "old.yaml")
    assert status == 2
    assert "old.yaml:1:1: learnkit does not have" in err and words in err and "Error:" not in err
