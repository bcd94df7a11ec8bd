!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.GAN
  noise_dim: 2
  generator: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Sigmoid {}]}
  discriminator: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Tanh {dim: 3}, !obj:learnkit.layers.Linear {}]}
algorithm: !obj:learnkit.algorithms.Alternating
  players:
    discriminator: !obj:learnkit.algorithms.Player
      cost: !obj:learnkit.costs.DiscriminatorCost {}
      parameters: discriminator.*
      learning_rate: 0.1
      learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.5}
    generator: !obj:learnkit.algorithms.Player
      cost: !obj:learnkit.costs.GeneratorCost {loss: hinge}
      parameters: generator.*
      learning_rate: 0.1
      every: 2
  batch_size: 10
  batches_per_iter: 3
  monitoring_dataset: *data
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
