"""Models whose old arguments today's do not take."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from learnkit import models
from learnkit._support.arguments import Fraction, checked, find_problem
from learnkit.compat.arguments import translate
from learnkit.costs import Dropout
from learnkit.errors import InputError
from learnkit.models import MLP
from learnkit.spaces import Batch


class DropoutMLP(MLP):
    """An MLP whose ``cost_from_X``, and so its default cost, is a :class:`~learnkit.costs.Dropout` cost.

    What has no probability is not dropped, and what has no scale is divided by its probability.

    Args:
        dropout_include_probs: For each layer, the probability of keeping one of its outputs.
        dropout_scales: For each layer, the factor for the outputs that are kept.
        dropout_input_include_prob: The probability of keeping an input of the first layer.
        dropout_input_scale: The factor for the inputs that are kept.
    """

    @checked
    def __init__(
        self,
        layers: Sequence[nn.Module],
        *,
        dropout_include_probs: Sequence[Fraction | None] | None = None,
        dropout_scales: Sequence[float | None] | None = None,
        dropout_input_include_prob: Fraction | None = None,
        dropout_input_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layers, **kwargs)
        probabilities = [dropout_input_include_prob, *self._for_each(dropout_include_probs, "dropout_include_probs")]
        scales = [dropout_input_scale, *self._for_each(dropout_scales, "dropout_scales")]
        for probability in probabilities:
            if problem := find_problem(Fraction | None, probability):
                raise InputError(f"Each of dropout_include_probs {problem}", self, "dropout_include_probs")
        if probabilities[-1] not in (None, 1):
            message = "The last of dropout_include_probs would drop the predictions themselves. Make it 1."
            raise InputError(message, self, "dropout_include_probs")
        self.dropout = Dropout(default_input_include_prob=1)
        for layer, probability, scale in zip(self.layers, probabilities, scales, strict=False):
            if probability is not None:
                name = str(layer.layer_name)
                self.dropout.input_include_probs[name] = probability
                self.dropout.input_scales[name] = 1 / (probability or 1) if scale is None else scale

    def cost_from_X(self, data: Batch) -> Tensor:
        return self.dropout.expr(self, data)

    def _for_each(self, values: Sequence[float | None] | None, argument: str) -> Sequence[float | None]:
        if values is not None and len(values) != len(self.layers):
            raise InputError(f"There are {len(self.layers)} layers, but {len(values)} {argument}.", self, argument)
        return [None] * len(self.layers) if values is None else values


class GaussianBinaryRBM(models.GaussianBinaryRBM):
    """The Gaussian RBM of an old script, which names its energy.

    Args:
        energy_function_class: Pylearn2's ``GRBM_Type_1``, which is the energy of
            :class:`learnkit.models.GaussianBinaryRBM`. Any other is refused.
    """

    @checked
    def __init__(self, energy_function_class: Any = None, **kwargs: Any) -> None:
        given = {"energy_function_class": energy_function_class, **kwargs}
        super().__init__(**translate("pylearn2.models.rbm.GaussianBinaryRBM", given).arguments)
