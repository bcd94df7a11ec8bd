# Train until the validation set stops improving, and keep the best model as best.pkl in the run folder.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.RectifiedLinear {dim: 256}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 1e-1
  batch_size: 32
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
  monitoring_dataset:
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  # Only a ceiling.
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 200}
extensions:
  - !obj:learnkit.extensions.EarlyStopping {channel_name: valid_y_nll, patience: 5}
  # These are exact over the whole set, whatever the batch size.
  - !obj:learnkit.extensions.Metrics {names: [f1, confusion_matrix]}
