"""The further modules through which a config could reach a name of Pylearn2's, since they imported it."""

# All less "pylearn2.".
IMPORTERS = {
    "blocks.Block": "datasets.preprocessing models.autoencoder models.dbm models.gated_autoencoder models.rbm",
    "blocks.StackedBlocks": "models.autoencoder models.rbm",
    "costs.cost.Cost": "costs.autoencoder costs.dbm costs.ebm_estimation costs.gated_autoencoder costs.mlp "
    "costs.mlp.dropout costs.mlp.missing_target_cost costs.vae models.rbm sandbox.rnn.costs.gradient_clipping "
    "testing.cost",
    "costs.cost.DefaultDataSpecsMixin": "costs.autoencoder costs.dbm costs.ebm_estimation costs.gated_autoencoder "
    "costs.mlp costs.mlp.dropout costs.vae",
    "costs.cost.FixedVarDescr": "costs.dbm",
    "costs.cost.NullDataSpecsMixin": "costs.dbm costs.mlp",
    "costs.mlp.Default": "models.mlp",
    "datasets.dataset.Dataset": "datasets.dense_design_matrix datasets.hdf5 datasets.transformer_dataset "
    "datasets.vector_spaces_dataset monitor training_algorithms.training_algorithm",
    "datasets.dense_design_matrix.DefaultViewConverter": "datasets.binarized_mnist",
    "datasets.dense_design_matrix.DenseDesignMatrix": "cross_validation.dataset_iterators datasets.binarized_mnist "
    "datasets.csv_dataset datasets.npy_npz datasets.zca_dataset sandbox.nlp.datasets.penntree",
    "datasets.preprocessing.CentralWindow": "train_extensions.window_flip",
    "datasets.transformer_dataset.TransformerDataset": "cross_validation.dataset_iterators datasets.binarizer",
    "datasets.vector_spaces_dataset.VectorSpacesDataset": "sandbox.nlp.datasets.penntree",
    "models.dbm.inference_procedure.WeightDoubling": "models.dbm.dbm",
    "models.dbm.layer.BinaryVector": "costs.dbm",
    "models.dbm.layer.BinaryVectorMaxPool": "costs.dbm",
    "models.dbm.layer.Softmax": "costs.dbm models.dbm.inference_procedure",
    "models.dbm.sampling_procedure.GibbsEvenOdd": "models.dbm.dbm",
    "models.mlp.CompositeLayer": "models.vae.conditional",
    "models.mlp.Layer": "models.lwta models.maxout sandbox.nlp.models.mlp sandbox.rnn.models.rnn",
    "models.mlp.Linear": "models.lwta models.vae.conditional",
    "models.mlp.MLP": "sandbox.rnn.models.rnn",
    "models.model.Model": "models.autoencoder models.dbm.dbm models.dbm.layer models.gated_autoencoder "
    "models.maxout models.mlp models.rbm models.vae models.vae.conditional models.vae.prior",
    "monitor.Monitor": "train train_extensions.live_monitoring training_algorithms.bgd training_algorithms.default "
    "training_algorithms.learning_rule training_algorithms.sgd",
    "optimization.batch_gradient_descent.BatchGradientDescent": "training_algorithms.bgd",
    "sandbox.rnn.space.SequenceDataSpace": "sandbox.nlp.datasets.penntree sandbox.rnn.models.rnn",
    "sandbox.rnn.space.SequenceSpace": "sandbox.rnn.models.rnn",
    "space.CompositeSpace": "costs.cost costs.mlp.missing_target_cost datasets.dense_design_matrix datasets.hdf5 "
    "datasets.transformer_dataset models.dbm.layer models.gated_autoencoder models.mlp models.vae.conditional "
    "monitor sandbox.nlp.datasets.penntree sandbox.nlp.models.mlp sandbox.rnn.models.rnn training_algorithms.bgd "
    "training_algorithms.sgd utils.data_specs",
    "space.Conv2DSpace": "datasets.dense_design_matrix datasets.preprocessing models.dbm.layer "
    "models.gated_autoencoder models.maxout models.mlp sandbox.rnn.space",
    "space.IndexSpace": "datasets.dense_design_matrix models.mlp sandbox.nlp.datasets.penntree sandbox.nlp.models.mlp",
    "space.NullSpace": "costs.cost models.model monitor testing.cost train training_algorithms.bgd "
    "training_algorithms.learning_rule training_algorithms.sgd utils.data_specs",
    "space.Space": "datasets.hdf5 models.dbm.layer models.mlp monitor utils.data_specs",
    "space.VectorSpace": "costs.gated_autoencoder datasets.dense_design_matrix datasets.preprocessing "
    "models.autoencoder models.dbm.layer models.gated_autoencoder models.maxout models.mlp models.rbm models.vae "
    "models.vae.conditional sandbox.nlp.models.mlp sandbox.rnn.models.rnn",
    "termination_criteria.TerminationCriterion": "training_algorithms.bgd",
    "train.Train": "cross_validation",
    "train_extensions.TrainExtension": "train_extensions.best_params train_extensions.live_monitoring "
    "train_extensions.roc_auc training_algorithms.bgd training_algorithms.learning_rule training_algorithms.sgd",
    "train_extensions.best_params.MonitorBasedSaveBest": "cross_validation.train_cv_extensions",
    "training_algorithms.learning_rule.Momentum": "training_algorithms.sgd",
    "training_algorithms.training_algorithm.TrainingAlgorithm": "training_algorithms training_algorithms.bgd "
    "training_algorithms.default training_algorithms.sgd",
    "utils.data_specs.DataSpecsMapping": "costs.cost models.gated_autoencoder models.mlp monitor testing.cost "
    "training_algorithms.bgd training_algorithms.default training_algorithms.sgd",
}
