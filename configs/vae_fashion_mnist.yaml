# A variational autoencoder for black-and-white Fashion-MNIST. Costs are in nats per image; lower is better.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.FashionMNIST {which_set: train, binarize: true}
model: !obj:learnkit.models.VAE
  # Each image is explained by a code of this many numbers, whose prior is a standard normal.
  nhid: 16
  learn_prior: false
  # The encoder. Linear layers for the code's mean and deviation are put on top of its mlp.
  posterior: !obj:learnkit.models.vae.DiagonalGaussian
    mlp: !obj:learnkit.models.MLP
      layers:
        - !obj:learnkit.layers.RectifiedLinear {dim: 256}
  # The decoder, which likewise gets a layer of one logit for each pixel.
  conditional: !obj:learnkit.models.vae.BernoulliVector
    mlp: !obj:learnkit.models.MLP
      layers:
        - !obj:learnkit.layers.RectifiedLinear {dim: 256}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.models.vae.VAECriterion {num_samples: 1}
  batch_size: 100
  learning_rate: 2e-3
  learning_rule: !obj:learnkit.rules.Adam {}
  monitoring_dataset:
    test: !obj:learnkit.datasets.FashionMNIST {which_set: test, binarize: true}
  # test_objective bounds the negative log likelihood from above. test_nll is a tighter bound, from more codes.
  monitoring_costs:
    nll: !obj:learnkit.models.vae.ImportanceSamplingCriterion {num_samples: 10}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 6}
