# An LSTM that predicts the next character of the Python language reference, which comes with Python.
# Afterwards: learnkit.load("runs/char_lstm").sample(300, prompt="The ", temperature=0.7)
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TextDataset
  # For a text of your own, put `path: book.txt` in place of `text`, here and below.
  text: &text !obj:learnkit.datasets.python_reference {}
  which_set: train
  # The gradient goes back this many characters.
  sequence_length: 48
  # The text is read in this many places at once, one for each row of a batch.
  streams: &batch_size 32
# The number of characters comes from the dataset. The ordinary layers apply to every step.
model: !obj:learnkit.models.RNN
  layers:
    - !obj:learnkit.layers.ProjectionLayer {dim: 32}
    - !obj:learnkit.layers.LSTM {dim: 192, forget_gate_init_bias: 1}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  batch_size: *batch_size
  # Each row starts from the state in which it ended the batch before, so the order must be kept.
  cost: !obj:learnkit.costs.CarryState {}
  train_iteration_mode: sequential
  learning_rate: &rate 8e-3
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 1}
    - !obj:learnkit.rules.Adam {}
  # valid_y_bpc is the bits per character. Monitoring starts each piece from zero, so its pieces are long.
  monitoring_dataset:
    valid: !obj:learnkit.datasets.TextDataset {text: *text, which_set: valid, sequence_length: 500}
    test: !obj:learnkit.datasets.TextDataset {text: *text, which_set: test, sequence_length: 500}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 6}
extensions:
  # The rate holds until 1 epoch is done, and then falls in a straight line.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    curve: !obj:learnkit.extensions.Interpolate {values: {1: *rate, 5: 8e-4}}
