# A GAN that learns to draw the 8x8 handwritten digits that come with learnkit, with the hinge loss.
# A GAN's costs say who is ahead, not how good the samples are: look at learnkit.load(run).sample(100).
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.GAN
  noise_dim: 32
  generator: !obj:learnkit.models.MLP
    layers:
      - !obj:learnkit.layers.RectifiedLinear {dim: 128}
      - !obj:learnkit.layers.RectifiedLinear {dim: 128}
      # One unit for each pixel, from 0 to 1 like the data.
      - !obj:learnkit.layers.Sigmoid {irange: 0.05}
  discriminator: !obj:learnkit.models.MLP
    layers:
      - !obj:learnkit.layers.RectifiedLinear {dim: 128, left_slope: 0.2}
      - !obj:learnkit.layers.RectifiedLinear {dim: 128, left_slope: 0.2}
      # One score, high for what looks real.
      - !obj:learnkit.layers.Linear {}
algorithm: !obj:learnkit.algorithms.Alternating
  batch_size: 60
  # Each player has its own cost, parameters and step rule.
  players:
    discriminator: !obj:learnkit.algorithms.Player
      cost: !obj:learnkit.costs.DiscriminatorCost {loss: hinge}
      parameters: discriminator.*
      learning_rate: 4e-3
      learning_rule: !obj:learnkit.rules.Adam {beta1: 0.5}
    generator: !obj:learnkit.algorithms.Player
      cost: !obj:learnkit.costs.GeneratorCost {loss: hinge}
      parameters: generator.*
      learning_rate: 2e-3
      learning_rule: !obj:learnkit.rules.Adam {beta1: 0.5}
  # valid_discriminator_misclass is 0.5 when the discriminator cannot tell samples from digits it has not seen.
  monitoring_dataset:
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  monitoring_batches: 1
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 500}
# Falling rates let the two players settle.
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: players.generator.learning_rate
    curve: &fall !obj:learnkit.extensions.Cosine {length: 500}
  - !obj:learnkit.extensions.Schedule
    hyperparameter: players.discriminator.learning_rate
    curve: *fall
