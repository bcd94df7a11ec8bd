!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.FlattenerLayer
      raw_layer: !obj:learnkit.layers.CompositeLayer
        layers:
          - !obj:learnkit.layers.RectifiedLinear {dim: 3, max_col_norm: 1.0}
          - !obj:learnkit.layers.Sigmoid {dim: 2, weights_init: orthogonal}
    - !obj:learnkit.models.MLP
      layers:
        - !obj:learnkit.layers.Tanh {dim: 4}
        - !obj:learnkit.layers.Softplus {dim: 4}
        - !obj:learnkit.layers.LinearGaussian {dim: 4}
        - !obj:learnkit.layers.Linear {dim: 4}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.1
  batch_size: 10
  batches_per_iter: 3
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.5}
  monitoring_dataset: *data
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
