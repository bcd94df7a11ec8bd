!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.DBM
  visible_layer: !obj:learnkit.models.dbm.BinaryVector {bias_from_marginals: *data, center: true}
  hidden_layers:
    - !obj:learnkit.models.dbm.BinaryVectorMaxPool {detector_layer_dim: 4, pool_size: 2}
    - !obj:learnkit.models.dbm.Softmax {center: true}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.01
  batch_size: 10
  batches_per_iter: 3
  cost: !obj:learnkit.models.dbm.VariationalPCD {num_chains: 4, supervised: true}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
