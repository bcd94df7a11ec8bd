# Flow matching on a chequerboard. The module takes two arguments, the data is a list, and the costs are functions.
!obj:learnkit.Train
dataset: !obj:flow.chequerboard {size: 51200, seed: 0}
model: !obj:flow.Velocity {width: 128, depth: 3}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !import flow.loss
  batch_size: 256
  learning_rule: !obj:learnkit.rules.AdamW {learning_rate: 3e-3}
  monitoring_dataset:
    valid: !obj:flow.chequerboard {size: 5120, seed: 1}
  monitoring_costs:
    astray_error: !import flow.share_astray
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 30}
extensions:
  # The records and the saved model are of the average.
  - !obj:learnkit.extensions.MovingAverage {decay: 0.998, as_model: true}
