# Two hidden layers on the 60,000 images of Fashion-MNIST, which are downloaded if this machine lacks them.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.FashionMNIST {which_set: train}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.RectifiedLinear {dim: 256}
    - !obj:learnkit.layers.RectifiedLinear {dim: 128}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 5e-2
  batch_size: 100
  learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
  monitoring_batch_size: 1000
  monitoring_dataset:
    test: !obj:learnkit.datasets.FashionMNIST {which_set: test}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 10}
extensions:
  # The rate falls towards zero over the ten epochs, which settles the error.
  - !obj:learnkit.extensions.Schedule {hyperparameter: learning_rate, curve: !obj:learnkit.extensions.Cosine {length: 10}}
