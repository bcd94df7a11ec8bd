# A small residual network for Fashion-MNIST.
!obj:learnkit.Train
# Pad, crop and flip, afresh for each batch.
dataset: !obj:learnkit.datasets.AugmentedDataset
  raw: !obj:learnkit.datasets.FashionMNIST {which_set: train}
  pad: 1
  flip: true
model: !obj:resnet.ResNet {widths: [32, 64], blocks: [1, 2]}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 100
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9, nesterov_momentum: true}
  cost: !obj:learnkit.costs.SumOfCosts
    costs:
      - !obj:learnkit.costs.Default {}
      - !obj:learnkit.costs.WeightDecay {coeffs: 2.5e-4}
  # The test set is only watched: the schedule is fixed, and the last model is the one that is kept.
  monitoring_dataset:
    test: !obj:learnkit.datasets.FashionMNIST {which_set: test}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 14}
extensions:
  # The rate after so many epochs. For a longer run, move these steps too.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Piecewise {values: {8: 0.01, 12: 0.001}}
