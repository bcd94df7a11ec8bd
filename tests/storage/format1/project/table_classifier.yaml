!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TableDataset {path: orders.csv, target: outcome, ignore: [price], missing_values: [tbd]}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.Tanh {dim: 4}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 8
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
