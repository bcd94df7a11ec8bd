# A ladder network learns Fashion-MNIST from 100 labels and 60,000 images without any.
!obj:learnkit.Train
# Each step gets a batch of both. The second's images are the source unlabelled_features.
dataset: !obj:learnkit.datasets.CombinedDataset
  datasets:
    labelled: !obj:ladder.FewLabels
      dataset: &images !obj:learnkit.datasets.FashionMNIST {which_set: train}
      per_class: 10
    unlabelled: *images
model: !obj:ladder.Ladder {widths: [784, 256, 128, 64, 10], noise: 0.3}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 2e-3
  batch_size: 100
  learning_rule: !obj:learnkit.rules.Adam {}
  # With cost: null the same encoder learns from the labels alone.
  cost: !obj:learnkit.costs.SumOfCosts
    costs:
      - !obj:learnkit.costs.CategoricalCrossEntropy {}
      - !obj:learnkit.costs.OnSources
        cost: !obj:ladder.Denoising {weights: [1000, 10, 0.1, 0.1, 0.1]}
        sources: {features: unlabelled_features}
  # The test set is only watched, in both roles. The last model is the one that is kept.
  monitoring_dataset:
    test: !obj:learnkit.datasets.CombinedDataset
      datasets:
        labelled: &test !obj:learnkit.datasets.FashionMNIST {which_set: test}
        unlabelled: *test
  monitoring_batch_size: 500
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: &epochs 12}
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Cosine {length: *epochs}
