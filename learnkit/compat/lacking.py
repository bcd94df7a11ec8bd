"""Pylearn2's classes that learnkit does not have, and the nearest things that it does."""

import difflib

from learnkit.compat.names import HOMES, NAMES

_ARRAYS = "Save the examples as .npy files, for learnkit.datasets.NpyDataset."
_TABLE = "The nearest is learnkit.datasets.TableDataset, which reads a table from a file."
_OWN_PREPROCESSOR = "The nearest is a subclass of learnkit.datasets.Preprocessor with a transform of your own."


def _nearest(name: str, how: str = "") -> str:
    return f"The nearest is learnkit.{name}{how and ', '}{how}."


# Old module, less "pylearn2." -> its names -> what to use instead.
_GAPS = {
    "classifier": {"LogisticRegressionLayer CumulativeProbabilitiesLayer": _nearest("models.SoftmaxRegression")},
    "corruption": {"SmoothOneHotCorruptor": _nearest("models.OneHotCorruptor")},
    "costs.autoencoder": {
        "SampledMeanBinaryCrossEntropy": _nearest("costs.MeanBinaryCrossEntropy"),
        "SampledMeanSquaredReconstructionError GSNFriendlyCost": _nearest("costs.MeanSquaredReconstructionError"),
        "ModelMethodPenalty": _nearest("costs.MethodCost"),
        "ScaleBy": _nearest("costs.SumOfCosts", "with one [coefficient, cost] pair"),
    },
    "costs.cost": {
        "ScaledCost": _nearest("costs.SumOfCosts", "with one [coefficient, cost] pair"),
        "LxReg": _nearest("costs.LpPenalty"),
        "CrossEntropy": _nearest("costs.Default", "on a Sigmoid layer"),
    },
    "costs.dbm": {
        "BaseCD VariationalPCD_VarianceReduction MultiPrediction MaskGen": _nearest("models.dbm.VariationalPCD")
    },
    "costs.ebm_estimation": {"NCE": _nearest("costs.SMD")},
    "costs.gated_autoencoder": {"SymmetricCost": _nearest("costs.SymmetricMSRE")},
    "costs.gsn": {"GSNCost": _nearest("costs.MeanSquaredReconstructionError")},
    "costs.supervised_cost": {
        "CrossEntropy": _nearest("costs.Default", "on a Sigmoid layer"),
        "NegativeLogLikelihood": _nearest("costs.Default", "on a Softmax layer"),
    },
    "cross_validation.blocks": {"StackedBlocksCV": _nearest("models.StackedBlocks", "in a config for each fold")},
    "cross_validation.dataset_iterators": {
        "TransformerDatasetCV": _nearest("datasets.TransformerDataset", "in a config for each fold"),
        "StratifiedDatasetCV DatasetValidationShuffleSplit StratifiedDatasetValidationShuffleSplit": _nearest(
            "compat.DatasetValidationKFold"
        ),
    },
    "cross_validation.mlp": {"PretrainedLayerCV": _nearest("layers.PretrainedLayer", "in a config for each fold")},
    "cross_validation.subset_iterators": {
        "ValidationKFold StratifiedValidationKFold ValidationShuffleSplit StratifiedValidationShuffleSplit": _nearest(
            "datasets.Split"
        )
    },
    "cross_validation.train_cv_extensions": {"TrainCVExtension": _nearest("extensions.TrainExtension")},
    "datasets.adult": {"adult": _TABLE},
    "datasets.avicenna": {"Avicenna": _ARRAYS},
    "datasets.cos_dataset": {"CosDataset": _ARRAYS},
    "datasets.debug": {"DebugDataset": _nearest("datasets.Digits")},
    "datasets.dense_design_matrix": {"DenseDesignMatrixPyTables": _nearest("datasets.HDF5Dataset")},
    "datasets.four_regions": {"FourRegions": _ARRAYS},
    "datasets.hdf5_deprecated": {"HDF5DatasetDeprecated": _nearest("datasets.HDF5Dataset")},
    "datasets.hepatitis": {"Hepatitis": _TABLE},
    "datasets.icml07": {"ICML07DataSet Convex Rectangles RectanglesImage MNIST_rotated_background": _ARRAYS},
    "datasets.iris": {"Iris": _TABLE},
    "datasets.matlab_dataset": {"MatlabDataset": _ARRAYS},
    "datasets.mnist": {"MNIST_rotated_background": _ARRAYS},
    "datasets.mnistplus": {"MNISTPlus": _ARRAYS},
    "datasets.new_norb": {"NORB": _ARRAYS},
    "datasets.norb": {"SmallNORB": _ARRAYS},
    "datasets.norb_small": {"NORBSmall FoveatedNORB": _ARRAYS},
    "datasets.ocr": {"OCR": _ARRAYS},
    "datasets.preprocessing": {
        "BlockPreprocessor ColumnSubsetBlock ZeroColumnInsertBlock": _nearest("datasets.TransformerDataset"),
        "ExamplewiseAddScaleTransform": _nearest("datasets.RemapInterval"),
        "ExamplewiseUnitNormBlock": _nearest("datasets.MakeUnitNorm"),
        "ExtractGridPatches ReassembleGridPatches": _nearest("datasets.ExtractPatches"),
        "PCA PCA_ViewConverter": _nearest("datasets.ZCA", "with n_components"),
        "GlobalContrastNormalizationPyTables": _nearest("datasets.GlobalContrastNormalization"),
        "LeCunLCN_ICPR LeCunLCNChannels": _nearest("datasets.LeCunLCN"),
        "Downsample RGB_YUV RemoveZeroColumns": _OWN_PREPROCESSOR,
    },
    "datasets.retina": {"RetinaCodingViewConverter RetinaDecodingBlock RetinaEncodingBlock": _OWN_PREPROCESSOR},
    "datasets.sparse_dataset": {"SparseDataset": _nearest("datasets.DenseDesignMatrix")},
    "datasets.stl10": {"STL10": _ARRAYS},
    "datasets.tl_challenge": {"TL_Challenge": _ARRAYS},
    "datasets.transformer_dataset": {"TransformerIterator": _nearest("datasets.TransformerDataset")},
    "datasets.wiskott": {"Wiskott": _ARRAYS},
    "devtools.nan_guard": {"NanGuardMode": "There is no need: a run stops by itself when it diverges."},
    "distributions.mnd": {"MND AdditiveDiagonalMND": "The nearest is torch.distributions.MultivariateNormal."},
    "distributions.multinomial": {"Multinomial": "The nearest is torch.distributions.Categorical."},
    "distributions.parzen": {"ParzenWindows": "The nearest is torch.distributions.MixtureSameFamily."},
    "distributions.uniform_hypersphere": {"UniformHypersphere": "The nearest is torch.randn, normalised."},
    "energy_functions.energy_function": {"EnergyFunction": _nearest("models.GaussianBinaryRBM")},
    "energy_functions.rbm_energy": {"RBM_EnergyFunction GRBM_EnergyFunction": _nearest("models.GaussianBinaryRBM")},
    "expr.normalize": {"CudaConvNetCrossChannelNormalization": _nearest("layers.CrossChannelNormalization")},
    "expr.sampling": {"SampleBernoulli": _nearest("models.BinomialSampler")},
    "format.target_format": {"OneHotFormatter": _nearest("spaces.IndexSpace", "which converts labels to one-hot rows")},
    "gui.patch_viewer": {"PatchViewer make_viewer": "The nearest is the command `learnkit plot`."},
    "kmeans": {"KMeans": _nearest("models.Autoencoder", "to learn features without labels")},
    "linear.conv2d": {"Conv2D": _nearest("layers.ConvElemwise")},
    "linear.conv2d_c01b": {"Conv2D": _nearest("layers.MaxoutConvC01B")},
    "linear.cudnn2d": {"Cudnn2D": _nearest("layers.ConvElemwise")},
    "linear.local_c01b": {"Local": _nearest("layers.MaxoutLocalC01B")},
    "linear.matrixmul": {"MatrixMul": _nearest("layers.Linear")},
    "model_extensions.model_extension": {"ModelExtension": _nearest("rules.StepRule")},
    "model_extensions.norm_constraint": {
        "MaxL2FilterNorm ConstrainFilterL2Norm ConstrainFilterMaxNorm": "The nearest is a layer's max_col_norm."
    },
    "models.dbm": {"DBMSampler": _nearest("models.dbm.DBM")},
    "models.dbm.inference_procedure": {
        "BiasInit MoreConsistent MoreConsistent2 UpDown": _nearest("models.dbm.WeightDoubling")
    },
    "models.dbm.ising": {
        "IsingHidden BoltzmannIsingHidden": _nearest("models.dbm.BinaryVectorMaxPool"),
        "IsingVisible BoltzmannIsingVisible": _nearest("models.dbm.BinaryVector"),
    },
    "models.dbm.layer": {
        "BVMP_Gaussian CompositeLayer ConvMaxPool ConvC01B_MaxPool": _nearest("models.dbm.BinaryVectorMaxPool"),
        "Layer": _nearest("models.dbm.HiddenLayer"),
    },
    "models.dense_binary_dbm": {"DBM": _nearest("models.dbm.DBM")},
    "models.differentiable_sparse_coding": {"DifferentiableSparseCoding": _nearest("models.Autoencoder")},
    "models.gated_autoencoder": {"GatedAutoencoder": _nearest("models.FactoredGatedAutoencoder")},
    "models.gsn": {"GSN JointGSN": _nearest("models.DenoisingAutoencoder")},
    "models.independent_multiclass_logistic": {"IndependentMulticlassLogistic": _nearest("models.SoftmaxRegression")},
    "models.kmeans": {"KMeans": _nearest("models.Autoencoder", "to learn features without labels")},
    "models.local_coordinate_coding": {"LocalCoordinateCoding": _nearest("models.Autoencoder")},
    "models.mlp": {"WindowLayer": _nearest("datasets.CentralWindow")},
    "models.mnd": {"DiagonalMND": _nearest("models.GaussianBinaryRBM")},
    "models.normalized_ebm": {"NormalizedEBM": _nearest("models.RBM")},
    "models.pca": {"CovEigPCA SVDPCA OnlinePCA SparsePCA SparseMatPCA": _nearest("datasets.ZCA", "with n_components")},
    "models.rbm": {
        "mu_pooled_ssRBM": _nearest("models.GaussianBinaryRBM"),
        "Sampler BlockGibbsSampler": _nearest("costs.SML", "which keeps its own chains"),
    },
    "models.s3c": {"S3C E_Step E_Step_Scan Grad_M_Step": _nearest("models.GaussianBinaryRBM")},
    "models.sparse_autoencoder": {"SparseDenoisingAutoencoder": _nearest("models.DenoisingAutoencoder")},
    "models.svm": {"DenseMulticlassSVM": _nearest("models.SoftmaxRegression")},
    "pca": {"CovEigPCA SVDPCA OnlinePCA SparsePCA SparseMatPCA": _nearest("datasets.ZCA", "with n_components")},
    "sandbox.nlp.datasets.text": {"TextDatasetMixin": _nearest("datasets.TextDataset")},
    "scripts.icml_2013_wrepl.black_box.black_box_dataset": {"BlackBoxDataset": _nearest("datasets.CSVDataset")},
    "scripts.icml_2013_wrepl.emotions.emotions_dataset": {"EmotionsDataset": _ARRAYS},
    "scripts.train": {"FeatureDump": "The nearest is the command `learnkit predict`."},
    "space": {"VectorSequenceSpace IndexSequenceSpace": _nearest("spaces.SequenceSpace")},
    "testing.datasets": {"ArangeDataset": _nearest("datasets.DenseDesignMatrix")},
    "train_extensions": {
        "ChannelSmoother": "The nearest is the command `learnkit plot`, for the curves.",
        "SharedSetter": _nearest("extensions.Schedule"),
    },
    "train_extensions.best_params": {"KeepBestParams": _nearest("extensions.MonitorBasedSaveBest")},
    "train_extensions.live_monitoring": {"LiveMonitor": "The nearest is the command `learnkit plot`, on a run folder."},
    "train_extensions.plots": {"Plots Plotter PlotManager": "The nearest is the command `learnkit plot`."},
    "train_extensions.wmape_channel": {
        "WMapeNumeratorChannel WMapeDenominatorChannel": _nearest("extensions.Metrics", "with mae or mape")
    },
    "training_algorithms.bgd": {"StepShrinker ScaleStep BacktrackingStepShrinker": _nearest("extensions.Schedule")},
    "training_algorithms.learning_rule": {"LearningRule": _nearest("rules.StepRule")},
    "training_algorithms.sgd": {
        "EpochMonitor": _nearest("extensions.Printing"),
        "PatienceBasedTermCrit": _nearest("termination.MonitorBased"),
        "ConjunctionCriterion ConjuctionCriterion DisjunctionCriterion": _nearest("termination.And", "or else Or"),
    },
}

LACKING = {
    f"pylearn2.{module}.{name}": advice
    for module, gaps in _GAPS.items()
    for names, advice in gaps.items()
    for name in names.split()
}
"""From an old dotted name to a sentence on what to use instead."""


def explain_lack(name: str) -> str:
    """What to say of a ``pylearn2.*`` name or module that has no place in today's."""
    module, _, last = name.rpartition(".")
    # A package passed on the names of its modules.
    for old, advice in LACKING.items():
        if old == name or (old.startswith(f"{module}.") and old.endswith(f".{last}") and module != "pylearn2"):
            return f"learnkit does not have Pylearn2's {name}. {advice}"
    if not any(old.startswith(f"{name}.") for old in NAMES):
        if advice := next((advice for old, advice in LACKING.items() if old.startswith(f"{name}.")), ""):
            return f"learnkit does not have Pylearn2's {name}. {advice}"
    return f"learnkit does not have {name}. {_guess(name)}"


def _guess(name: str) -> str:
    """It may be misspelt, an inner part of Pylearn2, or something that an author added to their own copy."""
    last = name.rpartition(".")[2]
    alike = difflib.get_close_matches(last, {old.rpartition(".")[2] for old in HOMES}, n=1, cutoff=0.7)
    candidates = [old for old in HOMES if old.rpartition(".")[2] in alike]
    own = "If it is from Pylearn2's inner workings or a private copy, write it as a module beside the config."
    if nearest := difflib.get_close_matches(name, candidates or HOMES, n=1, cutoff=0 if candidates else 0.85):
        return f"Did you mean {nearest[0]!r}? That is now {HOMES[nearest[0]]}. {own}"
    return own
