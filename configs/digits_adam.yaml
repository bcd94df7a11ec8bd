# A chain of step rules: clip the gradient, then Adam. The rate warms up, and then follows a cosine.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.RectifiedLinear {dim: 128}
    - !obj:learnkit.layers.RectifiedLinear {dim: 128}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  # It goes to the one rule in the chain that takes a rate.
  learning_rate: 5e-3
  batch_size: 50
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 1}
    - !obj:learnkit.rules.Adam {}
  monitoring_dataset:
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  termination_criterion: !obj:learnkit.termination.BatchCounter {max_batches: 360}
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    by: batch
    curve: !obj:learnkit.extensions.WarmUp {length: 24, then: !obj:learnkit.extensions.Cosine {length: 336}}
  # Records running_objective and total_gradient_norm, which helps to choose the threshold.
  - !obj:learnkit.extensions.TrainingDataMonitoring {}
