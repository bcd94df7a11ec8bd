!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.GaussianBinaryRBM {nhid: 3, irange: 0.1, init_sigma: 1.0, learn_sigma: true}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.01
  batch_size: 10
  batches_per_iter: 3
  cost: !obj:learnkit.costs.SML {batch_size: 4}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
