!obj:learnkit.Train
dataset: &data !obj:learnkit.datasets.Digits {which_set: valid}
model: !obj:learnkit.models.MLP
  layers:
    - !obj:learnkit.layers.PretrainedLayer
      layer_content: !obj:learnkit.models.StackedBlocks
        layers:
          - !obj:learnkit.models.UntiedAutoencoder
            base: !obj:learnkit.models.Autoencoder {nvis: 64, nhid: 4, tied_weights: true, irange: 0.3}
          - !obj:learnkit.models.StackedDenoisingAutoencoder
            corruptor: !obj:learnkit.models.ComposedCorruptor
              corruptors:
                - !obj:learnkit.models.DropoutCorruptor {corruption_level: 0.1}
                - !obj:learnkit.models.SaltPepperCorruptor {corruption_level: 0.1}
            autoencoders:
              - !obj:learnkit.models.DenoisingAutoencoder
                {corruptor: !obj:learnkit.models.BinomialCorruptor {corruption_level: 0.2}, nhid: 4, irange: 1.0}
              - !obj:learnkit.models.HigherOrderContractiveAutoencoder
                corruptor: !obj:learnkit.models.GaussianCorruptor {stdev: 0.2}
                num_corruptions: 2
                nhid: 3
                act_enc: tanh
                istdev: 1.0
          - !obj:learnkit.models.RBM {nhid: 3}
    - !obj:learnkit.layers.Softmax {}
algorithm: !obj:learnkit.algorithms.SGD
  learning_rate: 0.01
  batch_size: 10
  batches_per_iter: 3
  cost: !obj:learnkit.costs.Default {}
  termination_criterion: !obj:learnkit.termination.EpochCounter {max_epochs: 3}
