# It is stopped after its best epochs, so only the saved state can tell when to end and which model to keep.
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.Split
  dataset: !obj:learnkit.datasets.TableDataset {path: orders.csv, target: price, missing_values: [tbd]}
  valid: 0.3
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.Tanh {dim: 5}
    - !obj:learnkit.layers.Linear {dim: 1}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:own_parts.LearnedNoise {}
  learning_rate: 0.03
  batch_size: 8
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 1}
    - !obj:learnkit.rules.Adam {}
  monitoring_dataset:
    valid: !obj:learnkit.datasets.HeldOut {split: *train}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 30}
extensions:
  - !obj:learnkit.extensions.EarlyStopping {channel_name: valid_objective, patience: 4}
  - !obj:learnkit.extensions.MonitorBasedSaveBest
    channel_name: valid_objective
    save_path: lowest.pkl
    store_best_model: true
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    by: batch
    curve: !obj:learnkit.extensions.WarmUp {length: 3, then: !obj:learnkit.extensions.Cosine {length: 100}}
  - !obj:learnkit.extensions.PolyakAveraging {start: 1}
