# SimCLR on Fashion-MNIST. The labels serve only to judge the features.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.FashionMNIST {which_set: train}
model: !obj:simclr.Encoder {widths: [16, 32, 64], code: 64}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !import simclr.contrast
  batch_size: 250
  learning_rule: !obj:learnkit.rules.AdamW {learning_rate: 3e-3, weight_decay: 0.05, decayed: ndim >= 2}
  monitoring_dataset:
    test: !obj:learnkit.datasets.FashionMNIST {which_set: test}
  monitoring_batch_size: 1000
  monitoring_costs:
    neighbour_error: !import simclr.neighbour_error
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: &epochs 6}
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Cosine {length: *epochs}
