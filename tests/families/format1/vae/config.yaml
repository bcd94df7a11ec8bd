!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.VAE
  nhid: 2
  posterior: !obj:learnkit.models.vae.DiagonalGaussian
    mlp: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Tanh {dim: 3}]}
  conditional: !obj:learnkit.models.vae.BernoulliVector
    mlp: !obj:learnkit.models.MLP {layers: [!obj:learnkit.layers.Tanh {dim: 3}]}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.models.vae.VAECriterion {num_samples: 2, kl_weight: 0.5}
  learning_rate: 0.1
  batch_size: 10
  batches_per_iter: 3
  monitoring_dataset: *data
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
