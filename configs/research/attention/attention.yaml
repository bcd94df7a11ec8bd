# An encoder-decoder with attention reads rows of handwritten digits, column by column.
!obj:learnkit.Train
# The three sets are made of different images.
dataset: !obj:attention.DigitRows {digits: !obj:learnkit.datasets.Digits {which_set: train}, size: 16000}
model: !obj:attention.Reader
  encoder: !obj:learnkit.models.MLP
    layers: [!obj:learnkit.layers.LSTM {dim: 64, bidirectional: true}]
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.WeightNoise {cost: !obj:attention.Likelihood {}, stdev: 0.02}
  learning_rate: 3e-3
  batch_size: 32
  learning_rule:
    - !obj:learnkit.rules.AdaptiveClipping {initial_threshold: 100}
    - !obj:learnkit.rules.Adam {}
    # No step is taken until the two rules above have seen some gradients.
    - !obj:learnkit.rules.BurnIn {num_steps: 10}
  monitoring_dataset:
    valid: !obj:attention.DigitRows {digits: !obj:learnkit.datasets.Digits {which_set: valid}, size: 500}
    test: !obj:attention.DigitRows {digits: !obj:learnkit.datasets.Digits {which_set: test}, size: 500}
  monitoring_batch_size: 100
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 10}
monitor_every_n_batches: 250
extensions:
  - !obj:learnkit.extensions.EarlyStopping {channel_name: valid_character_error, patience: 5}
