!obj:learnkit.Train
dataset: !obj:learnkit.datasets.NpyDataset
  file: images.npy
  target_file: labels.npy
  y_labels: 3
  view_converter: !obj:learnkit.datasets.DefaultViewConverter {shape: [4, 4, 1]}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:torch.nn.Sequential
      - !obj:torch.nn.Unflatten [1, [4, 4]]
      - !obj:torch.nn.TransformerEncoderLayer
        d_model: 4
        nhead: 2
        dim_feedforward: 6
        activation: gelu
        batch_first: true
        norm_first: true
      - !obj:torch.nn.Flatten {}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 8
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
