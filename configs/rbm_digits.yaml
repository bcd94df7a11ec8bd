# A restricted Boltzmann machine of 8x8 digits, trained with persistent chains.
# It has so few hidden units that its likelihood can be computed exactly; docs/energy_models.rst shows how.
!obj:learnkit.Train
# Each pixel is drawn afresh for every batch: on, with its grey level as the probability.
dataset: !obj:learnkit.datasets.Binarizer
  raw: &grey !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.RBM
  nhid: 16
  irange: 0.1
  init_bias_vis_marginals: *grey
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: &rate 0.1
  batch_size: 50
  # This cost gives gradients but has no value, so there is no objective. Watch valid_reconstruction_error.
  cost: !obj:learnkit.costs.SML {batch_size: 100, nsteps: 2}
  monitoring_dataset:
    valid: !obj:learnkit.datasets.Binarizer
      raw: !obj:learnkit.datasets.Digits {which_set: valid}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 150}
extensions:
  # The chains keep up with the model only if its steps get smaller.
  # The rate holds until 73 epochs are done, and then falls in a straight line.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Interpolate {values: {73: *rate, 149: 0.005}}
