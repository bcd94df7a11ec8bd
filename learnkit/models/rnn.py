"""Models of sequences, and sampling text from them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from learnkit._support.arguments import Natural, NonNegative, checked, find_problem
from learnkit._support.logits import log_probabilities
from learnkit.datasets.text import Vocabulary
from learnkit.engine import Seed, make_rng
from learnkit.engine.settings import find_device
from learnkit.errors import InputError
from learnkit.layers import EachStep, Recurrent, Residual
from learnkit.models.base import Model
from learnkit.models.generative import sampling
from learnkit.models.mlp import MLP
from learnkit.spaces import Batch, IndexSpace, SequenceSpace, Space, VectorSpace


class RNN(MLP):
    """A stack of layers for sequences, which can write more text once it has been trained on some.

    It is an :class:`MLP` with the method :meth:`sample`. The recurrence comes from its layers, such as
    :class:`~learnkit.layers.LSTM`. Ordinary layers are applied to each step.

    Args:
        use_monitoring_channels: Whether to record the layers' channels on the monitoring datasets. Without them,
            monitoring is quicker.

    Shape:
        - Input: a pair of data ``(time, batch, features)`` and a mask ``(time, batch)``, which is 0 at padding.
        - Output: a pair of data ``(time, batch, outputs)`` and that mask, unless a layer reduces each sequence to
          one vector.

    Example:
        A model that predicts the next of 5 tokens at each step:

        >>> from learnkit.layers import GRU, ProjectionLayer, Softmax
        >>> from learnkit.models import RNN
        >>> from learnkit.spaces import IndexSpace, SequenceSpace
        >>> tokens = SequenceSpace(IndexSpace(max_labels=5))
        >>> model = RNN([ProjectionLayer(4), GRU(8), Softmax(5)], input_space=tokens, seed=0)
        >>> probabilities, mask = model(tokens.pad([[0, 3, 1], [2, 4]]))
        >>> probabilities.shape
        torch.Size([3, 2, 5])
        >>> mask.T.tolist()
        [[1.0, 1.0, 1.0], [1.0, 1.0, 0.0]]
    """

    @checked
    def __init__(
        self, layers: Sequence[nn.Module], *args: Any, use_monitoring_channels: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(layers, *args, **kwargs)
        self.use_monitoring_channels = bool(use_monitoring_channels)

    def set_input_space(self, space: Space) -> None:
        is_new = self.output_space is None
        super().set_input_space(space)
        if is_new:  # Unused, but the weights of any layers that are added later depend on it.
            self.rng.randint(2**30)

    def get_monitoring_channels(self, data: Batch) -> dict[str, Any]:
        return super().get_monitoring_channels(data) if self.use_monitoring_channels else {}

    def sample(self, length: int = 200, prompt: str = "", temperature: float = 1.0, seed: Seed | None = None) -> str:
        """Return ``prompt`` and ``length`` more characters. :func:`sample_text` describes the arguments."""
        return sample_text(self, length, prompt, temperature, seed)


@checked
def sample_text(
    model: Model, length: int = 200, prompt: str = "", temperature: float = 1.0, seed: Seed | None = None
) -> str:
    """Continue a text, character by character, with a model that was trained on a ``TextDataset``.

    Args:
        model: The trained model. At each step it must output the probabilities of the next character.
        length: The number of characters to draw.
        prompt: The text to continue. With none, the model starts as after a line break, or, if its vocabulary has
            no line break, as after the vocabulary's first character.
        temperature: The number by which the log probabilities are divided. Below 1 it favours likely characters,
            and 0 always takes the likeliest.
        seed: The seed for the draws. By default they come from PyTorch's global generator.

    Returns:
        The prompt, followed by the new characters.
    """
    for name, hint, value in [("length", Natural, length), ("temperature", NonNegative, temperature)]:
        if problem := find_problem(hint, value):
            raise InputError(f"The {name} {problem}")
    vocabulary = _find_vocabulary(model)
    generator = None if seed is None else torch.Generator().manual_seed(make_rng(seed, 0).randint(2**30))
    labels = vocabulary.encode(prompt).tolist() or [max(vocabulary.characters.find("\n"), 0)]
    # A recurrent state sums up all that came before. Any other model reads the end of the text anew each time.
    stepwise = all(map(_goes_step_by_step, model.modules()))
    layers = [module for module in model.modules() if stepwise and isinstance(module, Recurrent)]
    given = len(labels)
    with sampling(model), contextlib.ExitStack() as stack:
        memories = [stack.enter_context(layer.starting_from(layer.get_zero_state(1))) for layer in layers]
        for index in range(length):
            if stepwise:
                window = 1 if index else given
            else:
                window = vocabulary.context or len(labels)
            logs = _predict_next(model, labels[-window:], len(vocabulary))
            labels.append(_draw(logs, temperature, generator))
            for memory in memories:
                memory.start = memory.start if memory.end is None else memory.end
    return prompt + vocabulary.decode(labels[given:])


def _find_vocabulary(model: Model) -> Vocabulary:
    vocabulary = getattr(model, "recipe", None)
    if not isinstance(vocabulary, Vocabulary):
        raise InputError("This model has no vocabulary, since it was not trained on a TextDataset.", model)
    wanted = SequenceSpace(VectorSpace(len(vocabulary)))
    if model.get_output_space() != wanted:
        raise InputError(f"To sample text a model's output must be in {wanted}, not {model.output_space}.", model)
    return vocabulary


def _goes_step_by_step(module: nn.Module) -> bool:
    if isinstance(module, Recurrent):
        return not module.bidirectional
    if isinstance(module, MLP | EachStep | Residual):
        return True
    return not isinstance(module, Model) and not getattr(module, "takes_sequences", False)


def _predict_next(model: Model, labels: list[int], classes: int) -> Tensor:
    """The log probability of each character after ``labels``."""
    data = torch.tensor(labels, device=find_device(model)).reshape(-1, 1, 1)
    batch = SequenceSpace(IndexSpace(classes)).convert((data, torch.ones_like(data[..., 0])), model.get_input_space())
    return log_probabilities(model.fprop(batch)[0])[-1, 0].cpu()


def _draw(logs: Tensor, temperature: float, generator: torch.Generator | None) -> int:
    if temperature == 0:
        return int(logs.argmax())
    weights = ((logs.double() - logs.max()) / temperature).exp()
    return int(torch.multinomial(weights, 1, generator=generator))
