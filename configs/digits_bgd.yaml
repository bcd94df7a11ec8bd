# Softmax regression by conjugate gradients. Line searches find each step, so there is no learning rate to tune.
!obj:learnkit.Train
dataset: &train !obj:learnkit.datasets.Digits {which_set: train}
model: !obj:learnkit.models.SoftmaxRegression {}
algorithm: !obj:learnkit.algorithms.BGD
  # With no batch_size, the batch is the whole dataset.
  updates_per_batch: 10
  conjugate: true
  line_search_mode: exhaustive
  cost: !obj:learnkit.costs.SumOfCosts
    costs:
      - !obj:learnkit.costs.Default {}
      - !obj:learnkit.costs.WeightDecay {coeffs: 1e-4}
  monitoring_dataset:
    train: *train
    valid: !obj:learnkit.datasets.Digits {which_set: valid}
  # Stop once an epoch lowers the objective by less than 1%.
  termination_criterion: !obj:learnkit.termination.MonitorBased {channel_name: train_objective, prop_decrease: 0.01, N: 1}
