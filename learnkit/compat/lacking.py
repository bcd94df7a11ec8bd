"""Pylearn2's classes that learnkit does not have, and the nearest things that it does."""

import difflib

from learnkit.compat.names import HELPERS, HOMES, NAMES
from learnkit.errors import InputError

# The nearest thing -> the old modules or names that it is nearest to, less "pylearn2.".
_NEAREST = {
    "learnkit.costs.Default": "costs.supervised_cost costs.cost.CrossEntropy",
    "learnkit.costs.LpPenalty": "costs.cost.LxReg",
    "learnkit.costs.MeanBinaryCrossEntropy": "costs.autoencoder.SampledMeanBinaryCrossEntropy",
    "learnkit.costs.MeanSquaredReconstructionError": "costs.gsn costs.autoencoder.GSNFriendlyCost "
    "costs.autoencoder.SampledMeanSquaredReconstructionError",
    "learnkit.costs.MethodCost": "costs.autoencoder.ModelMethodPenalty",
    "learnkit.costs.SMD": "costs.ebm_estimation.NCE",
    "learnkit.costs.SML, which keeps its own chains": "models.rbm.Sampler models.rbm.BlockGibbsSampler",
    "learnkit.costs.SumOfCosts, with one [coefficient, cost] pair": "costs.autoencoder.ScaleBy costs.cost.ScaledCost",
    "learnkit.costs.SymmetricMSRE": "costs.gated_autoencoder",
    "learnkit.datasets.CentralWindow": "models.mlp.WindowLayer",
    "learnkit.datasets.Dataset, whose subclasses define get and no iterator": "utils.iteration",
    "learnkit.datasets.HDF5Dataset": "datasets.hdf5_deprecated datasets.dense_design_matrix.DenseDesignMatrixPyTables",
    "learnkit.datasets.NpyDataset, with the examples saved as .npy files": "datasets testing.datasets "
    "scripts.icml_2013_wrepl",
    "learnkit.datasets.Preprocessor, in a subclass with a transform": "datasets.preprocessing datasets.retina",
    "learnkit.datasets.TableDataset, given the file": "datasets.adult datasets.hepatitis datasets.iris",
    "learnkit.datasets.TextDataset": "sandbox.nlp.datasets.text",
    "learnkit.datasets.TransformerDataset": "datasets.transformer_dataset",
    "learnkit.datasets.ZCA, with n_components": "pca models.pca datasets.preprocessing.PCA",
    "learnkit.extensions.Metrics, with mae or mape": "train_extensions.wmape_channel",
    "learnkit.extensions.MonitorBasedSaveBest": "train_extensions.best_params",
    "learnkit.extensions.Printing": "training_algorithms.sgd.EpochMonitor",
    "learnkit.extensions.Schedule": "train_extensions.SharedSetter training_algorithms.bgd",
    "learnkit.layers.ConvElemwise, or Linear": "linear",
    "learnkit.layers.CrossChannelNormalization": "expr.normalize",
    "learnkit.models.Autoencoder": "kmeans models.kmeans models.local_coordinate_coding "
    "models.differentiable_sparse_coding",
    "learnkit.models.BinomialSampler": "expr.sampling",
    "learnkit.models.DenoisingAutoencoder": "models.gsn models.sparse_autoencoder",
    "learnkit.models.FactoredGatedAutoencoder": "models.gated_autoencoder",
    "learnkit.models.GaussianBinaryRBM": "energy_functions models.mnd models.normalized_ebm models.rbm models.s3c",
    "learnkit.models.OneHotCorruptor": "corruption.SmoothOneHotCorruptor",
    "learnkit.models.SoftmaxRegression": "classifier models.independent_multiclass_logistic models.svm",
    "learnkit.models.dbm.DBM, with the layers and procedures beside it": "models.dbm models.dense_binary_dbm",
    "learnkit.models.dbm.VariationalPCD": "costs.dbm",
    "learnkit.rules.StepRule, with compute_step in place of get_updates": "training_algorithms.learning_rule",
    "learnkit.spaces.IndexSpace, which converts labels to one-hot rows": "format",
    "learnkit.spaces.SequenceSpace": "space.VectorSequenceSpace space.IndexSequenceSpace",
    "learnkit.termination.And, or else Or": "training_algorithms.sgd.ConjunctionCriterion "
    "training_algorithms.sgd.ConjuctionCriterion training_algorithms.sgd.DisjunctionCriterion",
    "learnkit.termination.MonitorBased": "training_algorithms.sgd.PatienceBasedTermCrit",
    "a layer's max_col_norm, or its enforce_constraints": "model_extensions",
    "a run's own check, which stops it when it diverges": "devtools.nan_guard",
    "the command `learnkit plot`": "gui train_extensions.plots train_extensions.live_monitoring "
    "train_extensions.ChannelSmoother",
    "the command `learnkit predict`": "scripts.train.FeatureDump",
    "the command `learnkit sweep`, with folds": "cross_validation",
    "torch.distributions.Distribution": "distributions",
    "torch.nn.Parameter": "utils.sharedX",
}

LACKING = {f"pylearn2.{old}": nearest for nearest, names in _NEAREST.items() for old in names.split()}
"""From an old name to what to use instead. That of a module holds for whatever else learnkit lacks of it."""


def require_name(name: str) -> str:
    """Today's name for an old one."""
    if todays := NAMES.get(name) or HELPERS.get(name):
        return todays
    raise InputError(explain_lack(name))


def explain_lack(name: str) -> str:
    """What to say of an old name that is gone. It may also be misspelt, or from an author's private copy."""
    parts = name.split(".")
    enclosing = (".".join(parts[:length]) for length in range(len(parts), 1, -1))
    nearest = next((LACKING[each] for each in enclosing if each in LACKING), None)
    meant = _guess(name, cutoff=0.8 if nearest else 0.7)
    guess = f" Did you mean {meant!r}? That is now {HOMES[meant]}." if meant and name not in LACKING else ""
    if nearest:
        return f"learnkit does not have Pylearn2's {name}. The nearest is {nearest}.{guess}"
    own = "If it is from Pylearn2's inner workings or a private copy, write it as a module beside the config."
    return f"learnkit does not have {name}.{guess} {own}"


def _guess(name: str, cutoff: float) -> str | None:
    """Among the old names whose last part is most like that of ``name``, the one that is most like the whole."""
    last_parts = {old.rpartition(".")[2] for old in HOMES}
    alike = difflib.get_close_matches(name.rpartition(".")[2], last_parts, n=1, cutoff=cutoff)
    candidates = [old for old in HOMES if old.rpartition(".")[2] in alike]
    return next(iter(difflib.get_close_matches(name, candidates, n=1, cutoff=0)), None)
