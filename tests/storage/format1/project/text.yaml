!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TextDataset
  text: "the cat sat on the mat, and the dog sat on the log. the cat and the dog had a nap on the mat."
  vocabulary: " acdeghmnost?"
  unknown: "?"
  sequence_length: 6
model: !obj:learnkit.models.RNN
  layers:
    - !obj:learnkit.layers.ProjectionLayer {dim: 3}
    - !obj:learnkit.layers.GRU {dim: 4}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.5
  batch_size: 8
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
