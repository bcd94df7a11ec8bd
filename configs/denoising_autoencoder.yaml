# An autoencoder that learns to restore 8x8 digits of which 30% of the pixels have been blanked.
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.Digits {which_set: train}
# The number of inputs comes from the dataset.
model: !obj:learnkit.models.DenoisingAutoencoder
  corruptor: !obj:learnkit.models.BinomialCorruptor {corruption_level: 0.3}
  nhid: 256
  act_enc: relu
  act_dec: sigmoid
  irange: 0.1
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.02
  batch_size: 50
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
  cost: !obj:learnkit.costs.MeanBinaryCrossEntropy {}
  # Recorded as valid_squared_error. Like the objective, it is measured on corrupted input.
  monitoring_costs:
    squared_error: !obj:learnkit.costs.MeanSquaredReconstructionError {}
  monitoring_dataset:
    train: *train
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 100}
