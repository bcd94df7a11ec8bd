# The settings of trial 1, the best of its sweep.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.MLP
  layers:
  - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.001
  batch_size: 2
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.5}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 4}
