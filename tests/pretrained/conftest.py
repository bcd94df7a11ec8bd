import pytest

from tests.pretrained.networks import save_network


@pytest.fixture
def network():
    return save_network


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    """The hub is out of reach, and its cache is empty."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def passes(monkeypatch):
    """The number of examples in each pass of a pretrained network."""
    from learnkit.layers.encoders import Network

    counts, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda self, batch: counts.append(len(batch)) or forward(self, batch))
    return counts
