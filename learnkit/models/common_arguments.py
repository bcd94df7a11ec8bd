"""The help for arguments that unrelated models share."""

from learnkit._support.docstrings import read_arguments
from learnkit.layers import Softmax

_SEED = (
    "The seed for the initial weights, or a NumPy ``RandomState`` to draw them from. By default a fixed seed is "
    "used, which the run's own seed varies."
)

# SoftmaxRegression hands arguments on to a Softmax layer.
COMMON = read_arguments(Softmax.__doc__) | {
    "seed": _SEED,
    "rng": _SEED,
    "nvis": "The number of visible units, or input features. By default it comes from the dataset.",
    "nhid": "The number of hidden units, which is the width of the model's output. It must be given.",
    "batch_size": (
        "The batch size to train with. By default it is left to the algorithm, which is the usual place for it. If "
        "both give one, they must agree, unless the algorithm has ``set_batch_size``."
    ),
    "input_source": "The name under which the dataset offers the input. For several inputs, give a tuple of names.",
    "target_source": "The name under which the dataset offers the targets. For several targets, give a tuple of names.",
    "corruptor": (
        "The :class:`~learnkit.models.Corruptor` that adds noise to the input before it is reconstructed, such as a "
        ":class:`~learnkit.models.BinomialCorruptor`."
    ),
    "center": (
        "Whether to subtract from the units, wherever the energy uses them, the means that their initial biases give. "
        "This is the centring trick, which makes a Boltzmann machine easier to train."
    ),
    "*args": "The remaining arguments of the base class, if they are given by position and not by name.",
}
