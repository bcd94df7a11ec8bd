"""State is put back in place, from a ``state_dict`` or from a checkpoint."""

import copy
import enum

import torch

from learnkit.storage import Stateful, read_checkpoint
from learnkit.storage.checkpoint import write_checkpoint
from learnkit.storage.snapshot import Snapshot
from learnkit.storage.state import restore

Phase = enum.Enum("Phase", {"WARMING": object(), "MAIN": object()})
Options = enum.Flag("Options", "FAST QUIET")


class Holder(Stateful):
    def __init__(self, **attributes):
        vars(self).update(attributes)


def resume(saved, fresh):
    """Each of the ``fresh`` objects takes the state of its ``saved`` twin, by way of a file."""
    write_checkpoint("a.safetensors", {"parts": [Snapshot({}).of_object(each) for each in saved]})
    for each, state in zip(fresh, read_checkpoint("a.safetensors")["parts"], strict=True):
        restore(each, state, "")


def test_one_state_can_be_loaded_again_and_into_several_objects():
    state = copy.deepcopy(Holder(total=torch.ones(2)).state_dict())
    first, second = Holder(total=torch.zeros(2)), Holder(total=torch.zeros(2))
    for each in (first, first, second):
        first.total += 5
        each.load_state_dict(state)
        assert each.total.tolist() == [1, 1]
    assert first.total.tolist() == [6, 6]


def test_a_tensor_that_two_objects_came_to_share_is_shared_again():
    rate = torch.tensor(0.5)
    owner, borrower = Holder(rate=(own := torch.tensor(0.1))), Holder(rate=None)
    resume([Holder(rate=rate), Holder(rate=rate)], [owner, borrower])
    assert owner.rate is borrower.rate is own and own == 0.5


def test_enums_come_back():
    fresh = Holder(phase=Phase.WARMING, options=Options.FAST)
    resume([Holder(phase=Phase.MAIN, options=Options.FAST | Options.QUIET)], [fresh])
    assert vars(fresh) == {"phase": Phase.MAIN, "options": Options.FAST | Options.QUIET}
