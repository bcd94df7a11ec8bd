# A small GPT that predicts the next character of the Python language reference, which comes with Python.
!obj:learnkit.Train
dataset: !obj:learnkit.datasets.TextDataset
  text: &text !obj:learnkit.datasets.python_reference {}
  which_set: train
  sequence_length: &context 64
  batch_first: true
model: !obj:gpt.GPT {tokens: 128, context: *context, width: 96, heads: 4, depth: 2}
algorithm: !obj:learnkit.algorithms.SGD
  cost: !obj:learnkit.costs.CategoricalCrossEntropy {from_logits: true}
  batch_size: 16
  learning_rule:
    - !obj:learnkit.rules.StepClipping {threshold: 1}
    - !obj:learnkit.rules.Restrict
      variables: [ndim == 2, not embedding, not positions, not head]
      step_rule: !obj:learnkit.rules.Muon {learning_rate: 0.02, weight_decay: 0.1}
    - !obj:learnkit.rules.Restrict
      variables: [ndim < 2, embedding, positions, head]
      step_rule: !obj:learnkit.rules.AdamW {learning_rate: 5e-3, weight_decay: 0.1, decayed: ndim >= 2}
  monitoring_dataset:
    valid: !obj:learnkit.datasets.TextDataset
      {text: *text, which_set: valid, sequence_length: *context, batch_first: true}
  termination_criterion: !obj:learnkit.termination.BatchCounter {max_batches: &steps 1500}
extensions:
  # One schedule for both rates.
  - !obj:learnkit.extensions.Schedule
    hyperparameter: learning_rate
    scale: true
    by: batch
    curve: !obj:learnkit.extensions.WarmUp {length: 50, then: !obj:learnkit.extensions.Cosine {length: *steps}}
