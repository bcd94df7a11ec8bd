"""Arrays in ``.npy`` files, by ``save``, ``load`` and ``!pkl:``."""

import os
from pathlib import Path

import numpy as np
import pytest

import learnkit
from learnkit import InputError
from tests.helpers import small_mlp


def test_a_parameter_is_saved_as_an_array_and_a_model_is_refused():
    model = small_mlp()
    with pytest.raises(InputError, match=r"Cannot save the MLP as model\.npy.*Use \.pkl"):
        learnkit.save("model.npy", model)
    learnkit.save("W.npy", model.get_params()[0])
    np.testing.assert_equal(learnkit.load("W.npy"), model.get_param_values()[0])
    assert os.listdir() == ["W.npy"]


def test_only_a_config_or_a_trusting_caller_reads_an_array_of_objects():
    np.save("ragged.npy", np.array([[1], [2, 3]], object))
    assert learnkit.load_yaml("!pkl: ragged.npy").tolist() == [[1], [2, 3]]
    with pytest.raises(InputError, match=r"not a whole \.npy file of numbers"):
        learnkit.load("ragged.npy")


@pytest.mark.parametrize("content", [b"", b"1,2\n3,4\n", b"\x93NUMPY\x01"])
def test_a_damaged_array_gets_a_sentence(content):
    Path("bad.npy").write_bytes(content)
    for trusted in (False, True):
        with pytest.raises(InputError, match=r"Cannot open bad\.npy"):
            learnkit.load("bad.npy", trusted)
