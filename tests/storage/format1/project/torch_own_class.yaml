!obj:learnkit.Train
dataset: !obj:learnkit.datasets.NpyDataset
  file: images.npy
  target_file: labels.npy
  y_labels: 3
  view_converter: !obj:learnkit.datasets.DefaultViewConverter {shape: [4, 4, 1]}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.Tanh {dim: 4}
    - !obj:own_parts.Gate {width: 4, activation: !obj:torch.nn.Softplus {beta: 2}, gain: 1.5}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 8
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
