# An RNN-RBM on generated piano rolls. Its cost has no value, so watch valid_nll, which is exact.
!obj:learnkit.Train
dataset: !obj:rnn_rbm.PianoRolls {size: 4000}
model: !obj:rnn_rbm.RNNRBM
  hidden: 8
  # With rnn: null it is a static RBM.
  rnn: !obj:learnkit.models.MLP
    layers: [!obj:learnkit.layers.Recurrent {dim: 100}]
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:rnn_rbm.ContrastiveDivergence {steps: 15}
  learning_rate: 6e-3
  batch_size: 20
  learning_rule: !obj:learnkit.rules.Adam {}
  monitoring_dataset:
    valid: !obj:rnn_rbm.PianoRolls {size: 200, seed: 1}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: &epochs 40}
extensions:
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Cosine {length: *epochs}
