import threading
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError

from gantrain.runtime import downloads


def test_the_probe_looks_up_no_token_so_a_gated_model_counts_as_reachable(monkeypatch):
    probe = mock.Mock(side_effect=GatedRepoError("gated", response=mock.MagicMock()))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", probe)
    assert downloads.cached_or_reachable("some/model", "a model", "") is None
    assert probe.call_args.kwargs == {"token": False}


def test_a_hub_that_does_not_answer_is_unreachable(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(downloads, "_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda *_, **__: release.wait())
    with pytest.raises(downloads.Unreachable, match="no answer"):
        downloads.cached_or_reachable("some/model", "a model", "")
    release.set()
