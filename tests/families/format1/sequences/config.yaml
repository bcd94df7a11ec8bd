!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.TextDataset
  text: how much wood would a woodchuck chuck if a woodchuck could chuck wood
  sequence_length: 5
  streams: 3
model: !obj:learnkit.models.RNN
  layers:
    - !obj:learnkit.layers.ProjectionLayer {dim: 4}
    - !obj:learnkit.layers.PositionalEncoding {}
    - !obj:learnkit.layers.Attention {heads: 2, residual: true}
    - !obj:learnkit.layers.Recurrent {dim: 3}
    - !obj:learnkit.layers.LSTM {dim: 3}
    - !obj:learnkit.layers.GRU {dim: 3}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.5
  batch_size: 3
  cost: !obj:learnkit.costs.CarryState {}
  train_iteration_mode: sequential
  monitoring_dataset: *train
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
