!obj:learnkit.Train
dataset: &id001 !obj:learnkit.datasets.Split
  dataset: !obj:learnkit.datasets.Digits {which_set: valid}
  valid: 0
  folds: 2
  fold: 2
model: !obj:learnkit.models.MLP
  layers:
  - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.001
  batch_size: 2
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.5}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 4}
  monitoring_dataset:
    fold: !obj:learnkit.datasets.HeldOut
      split: *id001
      which_set: fold
