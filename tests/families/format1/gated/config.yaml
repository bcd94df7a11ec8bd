!obj:learnkit.Train
dataset: !obj:learnkit.datasets.VectorSpacesDataset
  data:
    - !obj:numpy.tri {N: 40, M: 64}
    - !obj:numpy.tri {N: 40, M: 64, k: 3}
  data_specs:
    - !obj:learnkit.spaces.CompositeSpace
      components: [&pixels !obj:learnkit.spaces.VectorSpace {dim: 64}, *pixels]
    - !!python/tuple [featuresX, featuresY]
model: !obj:learnkit.models.DenoisingFactoredGatedAutoencoder
  corruptor: !obj:learnkit.models.BinomialCorruptor {corruption_level: 0.2}
  nfac: 3
  nmap: 2
  act_enc: sigmoid
  irange: 0.3
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.01
  batch_size: 10
  batches_per_iter: 3
  cost: !obj:learnkit.costs.SymmetricMSRE {}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
