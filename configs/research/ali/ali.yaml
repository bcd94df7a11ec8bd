# Adversarially learned inference on a grid of 25 Gaussians.
!obj:learnkit.Train
dataset: !obj:ali.Grid {size: 256000}
model: !obj:ali.ALI
  encoder: !obj:learnkit.models.MLP
    nvis: 2
    layers:
      # Steep units that are spread over the plane can tell the modes apart from the start.
      - !obj:learnkit.layers.Tanh
        dim: 128
        irange: 3
        init_bias: &spread !obj:numpy.linspace {start: -5, stop: 5, num: 128}
      - !obj:learnkit.layers.RectifiedLinear {dim: 64, left_slope: 0.2}
      # The mean of the code, then its log deviation.
      - !obj:learnkit.layers.Linear {dim: 4, init_bias: [0, 0, -2, -2], irange: 0.05}
  decoder: !obj:learnkit.models.MLP
    nvis: 2
    layers:
      - !obj:learnkit.layers.Tanh {dim: 128, irange: 3, init_bias: *spread}
      - !obj:learnkit.layers.Tanh {dim: 64}
      - !obj:learnkit.layers.Tanh {dim: 64}
      - !obj:learnkit.layers.Linear {dim: 2}
  discriminator: !obj:learnkit.models.MLP
    nvis: 4
    layers:
      - !obj:learnkit.layers.Tanh {dim: 128, irange: 2, init_bias: *spread}
      - !obj:learnkit.layers.RectifiedLinear {dim: 128, left_slope: 0.2}
      - !obj:learnkit.layers.RectifiedLinear {dim: 128, left_slope: 0.2}
      - !obj:learnkit.layers.Linear {dim: 1}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:ali.Game {blur: 0.4, code_blur: 0.3}
  batch_size: 256
  learning_rate: 1e-3
  # Each player has an Adam of its own, and the encoder and decoder take smaller steps.
  learning_rule:
    - !obj:learnkit.rules.Restrict
      variables: discriminator
      step_rule: !obj:learnkit.rules.Adam {beta1: 0.5}
    - !obj:learnkit.rules.Restrict
      variables: [encoder, decoder]
      step_rule:
        - !obj:learnkit.rules.Adam {beta1: 0.5}
        - !obj:learnkit.rules.Scale {learning_rate: 0.3}
  monitoring_dataset:
    valid: !obj:ali.Grid {size: 10000, seed: 1}
  monitoring_batch_size: 1000
  monitoring_costs:
    grid: !obj:ali.Coverage {}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: &epochs 40}
extensions:
  - !obj:learnkit.extensions.Printing {channels: [valid_grid_modes, valid_grid_hits, valid_grid_returns, '*_loss']}
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Cosine {length: *epochs}
  # The blur merges the modes at first, so that the decoder spreads over the whole grid before it settles.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: cost.blur
    curve: !obj:learnkit.extensions.Interpolate {values: {4: 0.2, 30: 0.05}}
