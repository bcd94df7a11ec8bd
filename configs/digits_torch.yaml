# A network made of PyTorch's own modules, for the 8x8 digits that come with learnkit. It trains in seconds.
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.Digits {which_set: train}
# TorchModel makes any nn.Module a model. Yours would be `module: !obj:my_file.MyNet {}`, with my_file.py beside
# this file. A module can also be one of an MLP's layers, with no wrapper at all.
model: !obj:learnkit.models.TorchModel
  input_space: !obj:learnkit.spaces.Conv2DSpace {shape: [8, 8], num_channels: 1, axes: [b, c, 0, 1]}
  output_space: !obj:learnkit.spaces.VectorSpace {dim: 10}
  # A list gives positional arguments, and a mapping gives keywords.
  module: !obj:torch.nn.Sequential
    - !obj:torch.nn.Conv2d {in_channels: 1, out_channels: 16, kernel_size: 3, padding: 1}
    - !obj:torch.nn.BatchNorm2d [16]
    - !obj:torch.nn.GELU {}
    - !obj:torch.nn.MaxPool2d [2]
    - !obj:torch.nn.Flatten {}
    - !obj:torch.nn.Dropout {p: 0.2}
    - !obj:torch.nn.Linear [256, 10]
algorithm: !obj:learnkit.algorithms.SGD
  # A module has no cost of its own. This one outputs logits.
  cost: !obj:learnkit.costs.CategoricalCrossEntropy {from_logits: true}
  learning_rate: 3e-3
  batch_size: 32
  learning_rule: !obj:learnkit.rules.Adam {}
  monitoring_dataset:
    train: *train
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 20}
