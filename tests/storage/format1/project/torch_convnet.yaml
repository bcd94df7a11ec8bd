!obj:learnkit.Train
dataset: !obj:learnkit.datasets.NpyDataset
  file: images.npy
  target_file: labels.npy
  y_labels: 3
  view_converter: !obj:learnkit.datasets.DefaultViewConverter {shape: [4, 4, 1]}
model: !obj:learnkit.models.TorchModel
  module: !obj:torch.nn.Sequential
    - !obj:torch.nn.Conv2d {in_channels: 1, out_channels: 2, kernel_size: 3, padding: 1, padding_mode: reflect}
    - !obj:torch.nn.BatchNorm2d {num_features: 2, eps: 0.01}
    - !obj:torch.nn.LeakyReLU [0.3]
    - !obj:torch.nn.MaxPool2d [2]
    - !obj:torch.nn.Flatten {}
    - !obj:torch.nn.Dropout {p: 0.2}
    - !obj:torch.nn.Linear [8, 3]
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.CategoricalCrossEntropy {from_logits: true}
  learning_rate: 0.1
  batch_size: 8
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
