!obj:learnkit.Train
dataset: !obj:learnkit.datasets.SequenceDataset
  sequences: [[1, 2, 0], [2], [0, 0], [1, 1, 2, 0], [2, 1], [0]]
  arrays: {targets: [0, 1, 0, 1, 1, 0]}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.GRU {dim: 2, bidirectional: true, reset_after: true}
    - !obj:learnkit.layers.SequencePooling {mode: attention}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.5
  batch_size: 2
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
