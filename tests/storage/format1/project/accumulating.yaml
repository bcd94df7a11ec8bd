!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.NpyDataset
  file: images.npy
  target_file: labels.npy
  y_labels: 3
  view_converter: !obj:learnkit.datasets.DefaultViewConverter {shape: [4, 4, 1]}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.Tanh {dim: 4}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.Dropout {default_input_include_prob: 0.8, default_input_scale: 1.25}
  learning_rate: 0.01
  batch_size: 4
  accumulate: 2
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 2}
    - !obj:learnkit.rules.AdamW {weight_decay: 0.1}
  monitoring_dataset:
    train: *train
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
