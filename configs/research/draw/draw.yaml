# DRAW on Fashion-MNIST with its pixels rounded to 0 or 1. test_objective is the bound, in nats.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.FashionMNIST {which_set: train, binarize: true}
model: !obj:draw.DRAW {glimpses: 8}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:draw.Bound {}
  learning_rate: 3e-3
  batch_size: 50
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 100}
    - !obj:learnkit.rules.Adam {}
  monitoring_dataset:
    test: !obj:learnkit.datasets.FashionMNIST {which_set: test, binarize: true}
  monitoring_batch_size: 500
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: &epochs 8}
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Cosine {length: *epochs}
