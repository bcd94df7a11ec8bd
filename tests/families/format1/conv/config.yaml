!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.DropoutLayer {include_prob: 0.9}
    - !obj:learnkit.layers.ConvRectifiedLinear {output_channels: 3, kernel_shape: 3, pool_shape: 2}
    - !obj:learnkit.layers.ConvTranspose
      output_channels: 3
      kernel_shape: 2
      nonlinearity: !obj:learnkit.layers.TanhConvNonlinearity {}
    - !obj:learnkit.layers.Residual
      layers:
        - !obj:learnkit.layers.MaxoutConvC01B
          num_channels: 4
          num_pieces: 2
          kernel_shape: 3
          pad: 1
          output_normalization: !obj:learnkit.layers.CrossChannelNormalization {alpha: 0.1}
        - !obj:learnkit.layers.BatchNormalization {}
    - !obj:learnkit.models.TorchModel
      module: !obj:torch.nn.Sequential [!obj:torch.nn.Conv2d [4, 4, 2], !obj:torch.nn.BatchNorm2d [4]]
    - !obj:learnkit.layers.GlobalPooling {}
    - !obj:torch.nn.Linear [4, 4]
    - !obj:learnkit.layers.SpaceConverter {output_space: !obj:learnkit.spaces.Conv2DSpace {shape: [2, 2], channels: 1}}
    - !obj:learnkit.layers.LayerNormalization {}
    - !obj:learnkit.layers.Maxout {num_units: 3, num_pieces: 2, randomize_pools: true}
    - !obj:learnkit.layers.LWTA {dim: 4, block_size: 2}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.01
  batch_size: 10
  batches_per_iter: 3
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.5}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
