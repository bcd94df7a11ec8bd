"""From each ``pylearn2.*`` name to today's."""

from learnkit.compat.importers import IMPORTERS

# Old module, less "pylearn2." -> today's package, less "learnkit." -> the names that moved from one to the other.
_MOVES = {
    "blocks": {"models": "Block StackedBlocks"},
    "corruption": {
        "models": "Corruptor BinomialCorruptor DropoutCorruptor GaussianCorruptor SaltPepperCorruptor "
        "OneHotCorruptor DummyCorruptor ComposedCorruptor BinomialSampler MultinomialSampler"
    },
    "costs.autoencoder": {"costs": "MeanSquaredReconstructionError MeanBinaryCrossEntropy SparseActivation"},
    "costs.cost": {
        "costs": "Cost SumOfCosts MethodCost LpPenalty FixedVarDescr DefaultDataSpecsMixin NullDataSpecsMixin"
    },
    "costs.dbm": {
        "models.dbm": "PCD VariationalPCD VariationalCD MF_L1_ActCost MF_L2_ActCost TorontoSparsity WeightDecay"
    },
    "costs.ebm_estimation": {"costs": "CDk SML SM SMD"},
    "costs.gated_autoencoder": {"costs": "SymmetricMSRE NormalizedSymmetricMSRE"},
    "costs.mlp": {"costs": "Default WeightDecay L1WeightDecay"},
    "costs.mlp.dropout": {"costs": "Dropout"},
    "costs.mlp.missing_target_cost": {"costs": "MissingTargetCost"},
    "costs.vae": {"models.vae": "VAECriterion ImportanceSamplingCriterion"},
    "cross_validation": {"compat": "TrainCV"},
    "cross_validation.dataset_iterators": {
        "compat": "DatasetCV DatasetKFold StratifiedDatasetKFold DatasetValidationKFold "
        "StratifiedDatasetValidationKFold DatasetShuffleSplit StratifiedDatasetShuffleSplit"
    },
    "cross_validation.train_cv_extensions": {"compat": "MonitorBasedSaveBestCV"},
    "datasets": {"datasets": "Dataset DenseDesignMatrix"},
    "datasets.binarized_mnist": {"compat": "BinarizedMNIST"},
    "datasets.binarizer": {"datasets": "Binarizer"},
    "datasets.cifar10": {"datasets": "CIFAR10"},
    "datasets.cifar100": {"compat": "CIFAR100"},
    "datasets.csv_dataset": {"datasets": "CSVDataset"},
    "datasets.dataset": {"datasets": "Dataset"},
    "datasets.dense_design_matrix": {"datasets": "DenseDesignMatrix DefaultViewConverter"},
    "datasets.hdf5": {"datasets": "HDF5Dataset"},
    "datasets.mnist": {"datasets": "MNIST"},
    "datasets.npy_npz": {"datasets": "NpyDataset NpzDataset"},
    "datasets.preprocessing": {
        "datasets": "Preprocessor Pipeline RemoveMean Standardize GlobalContrastNormalization MakeUnitNorm "
        "ZCA ShuffleAndSplit CentralWindow ExtractPatches LeCunLCN RemapInterval"
    },
    "datasets.svhn": {"compat": "SVHN SVHN_On_Memory"},
    "datasets.tfd": {"compat": "TFD"},
    "datasets.transformer_dataset": {"datasets": "TransformerDataset"},
    "datasets.vector_spaces_dataset": {"datasets": "VectorSpacesDataset"},
    "datasets.zca_dataset": {"compat": "ZCA_Dataset"},
    "expr.normalize": {"layers": "CrossChannelNormalization CrossChannelNormalizationBC01"},
    "models": {"models": "Model"},
    "models.autoencoder": {
        "models": "Autoencoder AbstractAutoencoder DenoisingAutoencoder ContractiveAutoencoder "
        "HigherOrderContractiveAutoencoder UntiedAutoencoder DeepComposedAutoencoder "
        "StackedDenoisingAutoencoder"
    },
    "models.dbm": {
        "models.dbm": "DBM VisibleLayer HiddenLayer BinaryVector BinaryVectorMaxPool Softmax GaussianVisLayer "
        "InferenceProcedure WeightDoubling SamplingProcedure"
    },
    "models.dbm.dbm": {"models.dbm": "DBM"},
    "models.dbm.inference_procedure": {"models.dbm": "InferenceProcedure WeightDoubling"},
    "models.dbm.layer": {
        "models.dbm": "VisibleLayer HiddenLayer BinaryVector BinaryVectorMaxPool Softmax GaussianVisLayer"
    },
    "models.dbm.sampling_procedure": {"models.dbm": "SamplingProcedure GibbsEvenOdd"},
    "models.gated_autoencoder": {"models": "FactoredGatedAutoencoder DenoisingFactoredGatedAutoencoder"},
    "models.lwta": {"layers": "LWTA"},
    "models.maxout": {"layers": "Maxout MaxoutConvC01B MaxoutLocalC01B"},
    "models.mlp": {
        "models": "MLP",
        "layers": "Layer Linear Tanh Softplus RectifiedLinear Sigmoid LinearGaussian Softmax CompositeLayer"
        " FlattenerLayer mean_of_targets beta_from_targets beta_from_features PretrainedLayer "
        "ConvElemwise ConvRectifiedLinear ConvNonlinearity IdentityConvNonlinearity "
        "RectifierConvNonlinearity SigmoidConvNonlinearity TanhConvNonlinearity SpaceConverter SoftmaxPool",
        "costs": "WeightDecay L1WeightDecay",
    },
    "models.model": {"models": "Model"},
    "models.rbm": {"models": "RBM GaussianBinaryRBM", "costs": "L1_ActivationCost"},
    "models.softmax_regression": {"models": "SoftmaxRegression"},
    "models.vae": {"models": "VAE", "models.vae": "find_integrator_for"},
    "models.vae.conditional": {"models.vae": "Conditional BernoulliVector DiagonalGaussian"},
    "models.vae.kl": {"models.vae": "KLIntegrator DiagonalGaussianPriorPosteriorKL find_integrator_for"},
    "models.vae.prior": {"models.vae": "Prior DiagonalGaussianPrior"},
    "monitor": {"monitoring": "Monitor push_monitor read_channel", "compat": "get_channel"},
    "optimization.batch_gradient_descent": {"algorithms": "BatchGradientDescent"},
    "sandbox.nlp.datasets.penntree": {"compat": "PennTreebankNGrams PennTreebankSequences"},
    "sandbox.nlp.models.mlp": {"layers": "ProjectionLayer", "compat": "Softmax"},
    "sandbox.rnn.costs.gradient_clipping": {"compat": "GradientClipping"},
    "sandbox.rnn.models.rnn": {"layers": "Recurrent LSTM GRU", "models": "RNN"},
    "sandbox.rnn.space": {"spaces": "SequenceSpace SequenceDataSpace SequenceMaskSpace"},
    "space": {"spaces": "Space VectorSpace IndexSpace Conv2DSpace CompositeSpace NullSpace"},
    "termination_criteria": {
        "termination": "TerminationCriterion EpochCounter MonitorBased ChannelTarget ChannelInf MatchChannel And Or"
    },
    "testing.cost": {"costs": "CallbackCost"},
    "train": {"train": "Train"},
    "train_extensions": {"extensions": "TrainExtension"},
    "train_extensions.best_params": {"extensions": "MonitorBasedSaveBest"},
    "train_extensions.live_monitoring": {"compat": "LiveMonitoring"},
    "train_extensions.roc_auc": {"compat": "RocAucChannel"},
    "train_extensions.window_flip": {"extensions": "WindowAndFlip"},
    "training_algorithms.bgd": {"algorithms": "BGD"},
    "training_algorithms.default": {"algorithms": "DefaultTrainingAlgorithm"},
    "training_algorithms.learning_rule": {
        "rules": "Momentum",
        "compat": "AdaDelta AdaGrad RMSProp",
        "extensions": "MomentumAdjustor",
    },
    "training_algorithms.sgd": {
        "algorithms": "SGD",
        "extensions": "ExponentialDecay LinearDecay AnnealedLearningRate LinearDecayOverEpoch OneOverEpoch "
        "MonitorBasedLRAdjuster PolyakAveraging",
    },
    "training_algorithms.training_algorithm": {"algorithms": "TrainingAlgorithm NoBatchSizeError"},
    "utils.data_specs": {"spaces": "DataSpecsMapping"},
}

# The names that Pylearn2 removed, and what they had become; and those that learnkit does not tell from another.
_SYNONYMS = {
    "datasets.preprocessing.ExamplewisePreprocessor": "datasets.preprocessing.Preprocessor",
    "models.dbm.SuperWeightDoubling": "models.dbm.WeightDoubling",
    "models.dbm.inference_procedure.SuperWeightDoubling": "models.dbm.WeightDoubling",
    "models.dbm.GibbsEvenOdd": "models.dbm.sampling_procedure.GibbsEvenOdd",
    "models.mlp.LinearConvNonlinearity": "models.mlp.IdentityConvNonlinearity",
    "models.mlp.RBM_Layer": "models.mlp.PretrainedLayer",
    "sandbox.nlp.datasets.penntree.PennTreebank": "sandbox.nlp.datasets.penntree.PennTreebankNGrams",
    "train_extensions.window_flip.WindowAndFlipC01B": "train_extensions.window_flip.WindowAndFlip",
    "training_algorithms.sgd.EpochCounter": "termination_criteria.EpochCounter",
    "training_algorithms.sgd.ExhaustiveSGD": "training_algorithms.sgd.SGD",
    "training_algorithms.sgd.MomentumAdjustor": "training_algorithms.learning_rule.MomentumAdjustor",
    "training_algorithms.sgd.MonitorBasedTermCrit": "termination_criteria.MonitorBased",
    "training_callbacks.best_params.MonitorBasedSaveBest": "train_extensions.best_params.MonitorBasedSaveBest",
    **{f"autoencoder.{name}": f"models.autoencoder.{name}" for name in _MOVES["models.autoencoder"]["models"].split()},
    **{f"base.{name}": f"blocks.{name}" for name in _MOVES["blocks"]["models"].split()},
}

HOMES = {
    f"pylearn2.{old}.{name}": f"learnkit.{new}.{name}"
    for old, homes in _MOVES.items()
    for new, names in homes.items()
    for name in names.split()
}
"""Today's names, by those that Pylearn2 published."""
HOMES |= {f"pylearn2.{old}": HOMES[f"pylearn2.{later}"] for old, later in _SYNONYMS.items()}

NAMES = HOMES | {
    f"pylearn2.{module}.{name.rpartition('.')[2]}": HOMES[f"pylearn2.{name}"]
    for name, modules in IMPORTERS.items()
    for module in modules.split()
}
"""Those, and the same under each module that imported them."""

# Old module -> what it has from `helpers`, as `old=new` where the two names differ.
_HELPERS = {
    "config.yaml_parse": "load=load_yaml load_path",
    "datasets.control": "get_load_data push_load_data=ignore pop_load_data=ignore",
    "energy_functions.rbm_energy": "grbm_type_1 GRBM_Type_1=GaussianEnergy",
    "expr.preprocessing": "global_contrast_normalize",
    "testing": "no_debug_mode=leave_undecorated",
    "testing.skip": "skip_if_no_data=ignore",
    "utils": "safe_zip safe_izip=safe_zip wraps",
    "utils.logger": "configure_custom=ignore restore_defaults=ignore",
    "utils.rng": "make_np_rng",
    "utils.serial": "load save mkdir preprocess load_train_file=load_path",
    "utils.string": "preprocess",
    "utils.string_utils": "preprocess",
}

HELPERS = {
    f"pylearn2.{module}.{name.partition('=')[0]}": f"learnkit.compat.helpers.{name.rpartition('=')[2]}"
    for module, names in _HELPERS.items()
    for name in names.split()
}
"""What old code may import, though it has no public name today."""


def is_old(name: str) -> bool:
    return name.startswith("pylearn2.")
