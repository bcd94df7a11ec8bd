# A convolutional network for Fashion-MNIST. It takes a few minutes on two cores.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.FashionMNIST {which_set: train}
# The first layer asks for images, so the dataset gives its rows as 28x28 images of one channel.
model: !obj:learnkit.models.MLP
  layers:
    # Convolve, rectify and pool: 28x28 becomes 14x14, and then 7x7.
    - !obj:learnkit.layers.ConvRectifiedLinear
      output_channels: 32
      kernel_shape: 3
      border_mode: same
      pool_shape: 2
      tied_b: true  # One bias for each map, in place of one for each position.
    - !obj:learnkit.layers.BatchNormalization {}
    - !obj:learnkit.layers.ConvRectifiedLinear
      output_channels: 64
      kernel_shape: 3
      border_mode: same
      pool_shape: 2
      tied_b: true
    - !obj:learnkit.layers.BatchNormalization {}
    # A dense layer flattens the images that it gets.
    - !obj:learnkit.layers.RectifiedLinear {dim: 128}
    # It drops values in training only, so monitoring and prediction are free of noise.
    - !obj:learnkit.layers.DropoutLayer {include_prob: 0.6}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: &rate 1e-3
  batch_size: 100
  learning_rule: !obj:learnkit.rules.Adam {}
  # The test set is only watched: the schedule is fixed, and the last model is the one that is kept.
  monitoring_dataset:
    test: !obj:learnkit.datasets.FashionMNIST {which_set: test}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 6}
extensions:
  # The rate holds until 1 epoch is done, and then falls in a straight line.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Interpolate {values: {1: *rate, 5: 1e-4}}
