# Layer-wise pretraining, in three phases: two autoencoders learn features of 8x8 digits without labels,
# and then become the hidden layers of a classifier.
- !obj:learnkit.Train
  dataset: &train !obj:learnkit.datasets.Digits {which_set: train}
  model: &first !obj:learnkit.models.DenoisingAutoencoder
    corruptor: !obj:learnkit.models.BinomialCorruptor {corruption_level: 0.2}
    nhid: 128
    act_enc: sigmoid
    act_dec: sigmoid
    tied_weights: true
    irange: 0.2
  algorithm: !obj:learnkit.algorithms.SGD
    learning_rate: 0.05
    batch_size: 50
    learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
    cost: !obj:learnkit.costs.MeanBinaryCrossEntropy {}
    monitoring_dataset: *train
    termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 40}

# The second autoencoder's data is the first one's features.
- !obj:learnkit.Train
  dataset: &features !obj:learnkit.datasets.TransformerDataset {raw: *train, transformer: *first}
  model: &second !obj:learnkit.models.ContractiveAutoencoder
    nhid: 64
    act_enc: sigmoid
    act_dec: sigmoid
    tied_weights: true
    irange: 0.2
  algorithm: !obj:learnkit.algorithms.SGD
    learning_rate: 0.05
    batch_size: 50
    learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
    cost: !obj:learnkit.costs.SumOfCosts
      costs:
        - !obj:learnkit.costs.MeanBinaryCrossEntropy {}
        - [0.1, !obj:learnkit.costs.MethodCost {method: contraction_penalty}]
    monitoring_dataset: *features
    termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 40}

# Both encoders go on learning, now from the labels. `freeze_params: true` would hold one fixed.
- !obj:learnkit.Train
  dataset: *train
  model: !obj:learnkit.models.MLP
    layers:
      - !obj:learnkit.layers.PretrainedLayer {layer_content: *first}
      - !obj:learnkit.layers.PretrainedLayer {layer_content: *second}
      - !obj:learnkit.layers.Softmax {}
  algorithm: !obj:learnkit.algorithms.SGD
    learning_rate: 0.2
    batch_size: 50
    learning_rule: !obj:learnkit.rules.Momentum {momentum: 0.9}
    monitoring_dataset:
      valid: !obj:learnkit.datasets.Digits {which_set: valid}
    termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 40}
