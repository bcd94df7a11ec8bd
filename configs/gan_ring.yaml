# A GAN on a ring of eight Gaussians, where it is easy to see whether it has dropped a mode.
# Watch valid_coverage_modes reach 8. The data and that channel come from ring.py, beside this file.
!obj:learnkit.Train
dataset: !obj:ring.Ring {size: 51200}
model: !obj:learnkit.models.GAN
  noise_dim: 8
  # The last layers take their sizes from the data: two coordinates, and one score.
  generator: !obj:learnkit.models.MLP
    layers:
      - !obj:learnkit.layers.Tanh {dim: 64}
      - !obj:learnkit.layers.Tanh {dim: 64}
      - !obj:learnkit.layers.Linear {}
  discriminator: !obj:learnkit.models.MLP
    layers:
      # Noise on real and fake points alike merges the modes at first, so the generator spreads over the
      # whole ring before it picks places on it. Without it, some seeds miss two modes for good.
      - !obj:ring.Blur {layer_name: blur, deviation: 0.8}
      # With biases of zero, every unit would cut the plane through the centre of the ring.
      - !obj:learnkit.layers.Tanh
        dim: 64
        irange: 1.0
        init_bias: !obj:numpy.linspace {start: -2, stop: 2, num: 64}
      - !obj:learnkit.layers.Tanh {dim: 64}
      - !obj:learnkit.layers.Linear {}
algorithm: !obj:learnkit.algorithms.Alternating
  batch_size: 128
  # On each batch the players take one step each, in this order.
  players:
    discriminator: !obj:learnkit.algorithms.Player
      cost: !obj:learnkit.costs.DiscriminatorCost {loss: non_saturating}
      parameters: discriminator.*
      learning_rate: 5e-3
      learning_rule: !obj:learnkit.rules.Adam {beta1: 0.5}
    generator: !obj:learnkit.algorithms.Player
      cost: !obj:learnkit.costs.GeneratorCost {loss: non_saturating}
      parameters: generator.*
      learning_rate: 1e-3
      learning_rule: !obj:learnkit.rules.Adam {beta1: 0.5}
  monitoring_dataset:
    valid: !obj:ring.Ring {size: 4000, seed: 1}
  # One batch, so that the modes are counted over all 4,000 samples.
  monitoring_batches: 1
  monitoring_costs:
    coverage: !obj:ring.Coverage {}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 12}
# Falling rates let the two players settle, instead of chasing each other around the ring.
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: players.generator.learning_rate
    curve: &fall !obj:learnkit.extensions.Cosine {length: 12}
  - !obj:learnkit.extensions.Schedule
    hyperparameter: players.discriminator.learning_rate
    curve: *fall
  # The blur fades away.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: model.discriminator.blur.deviation
    curve: !obj:learnkit.extensions.Interpolate {values: {4: 0.0}}
