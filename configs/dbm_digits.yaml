# A deep Boltzmann machine of 8x8 digits and their labels together. It classifies by inferring its top layer.
!obj:learnkit.Train
# Grey levels from 0 to 1 stand for the means of the binary visible units.
dataset: &train !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.DBM
  # Centring measures each unit from its initial mean, which makes training steadier.
  visible_layer: !obj:learnkit.models.dbm.BinaryVector {bias_from_marginals: *train, center: true}
  hidden_layers:
    - !obj:learnkit.models.dbm.BinaryVectorMaxPool {detector_layer_dim: 200, init_bias: -1, center: true}
    - !obj:learnkit.models.dbm.Softmax {center: true}
  # The number of mean-field passes. valid_max_var_param_diff shows how much the last one still changed.
  niter: 6
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: &rate 0.3
  batch_size: 50
  cost: !obj:learnkit.costs.SumOfCosts
    costs:
      # This records valid_misclass.
      - !obj:learnkit.models.dbm.VariationalPCD {num_chains: 50, num_gibbs_steps: 2, supervised: true}
      - !obj:learnkit.costs.WeightDecay {coeffs: 1e-5}
  monitoring_batch_size: 300
  monitoring_dataset:
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 100}
extensions:
  # The rate holds until 48 epochs are done, and then falls in a straight line.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Interpolate {values: {48: *rate, 99: 0.015}}
