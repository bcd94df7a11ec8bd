!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TableDataset
  path: orders.csv
  target: price
  ignore: [outcome]
  categorical: [floor]
  missing_values: [tbd]
  preprocessor: !obj:learnkit.datasets.Standardize {}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.Tanh {dim: 4}
    - !obj:learnkit.layers.Linear {dim: 1}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.05
  batch_size: 8
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
