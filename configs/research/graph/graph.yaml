# A graph network. No two of its batches need have the same number of nodes.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TorchDataset
  dataset: !obj:graph.trees {size: 4800, seed: 0}
  collate_fn: &join !import graph.join
model: !obj:graph.GraphNet {width: 32, rounds: 5}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !import graph.loss
  batch_size: 32
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 1}
    - !obj:learnkit.rules.AdamW {learning_rate: 3e-3}
  monitoring_dataset:
    valid: !obj:learnkit.datasets.TorchDataset {dataset: !obj:graph.trees {size: 1200, seed: 1}, collate_fn: *join}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: &epochs 10}
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Cosine {length: *epochs}
