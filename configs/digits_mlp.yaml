# A small classifier for the 8x8 handwritten digits that come with learnkit. It trains in seconds.
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.Digits {which_set: train}
# The size of the input and the number of classes come from the dataset.
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.RectifiedLinear {dim: 128}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 1e-1
  batch_size: 32
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
  # Each of these gets its own channels, such as valid_y_misclass.
  monitoring_dataset:
    train: *train
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 20}
