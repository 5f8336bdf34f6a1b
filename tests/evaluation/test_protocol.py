"""Which samples a score is of: class frequencies, and the fid50k protocol."""

import hashlib
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gantrain.evaluation import inception, options
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.picture_sets import class_sequence
from gantrain.networks.base import Generator
from gantrain.runs.scores import Score
from tests.scoring_support import give_scores, score_rows
from tests.support import checkpoints_of, draw_pictures


@given(st.lists(st.integers(0, 50), min_size=1, max_size=6).filter(any), st.integers(1, 3))
def test_classes_follow_their_counts_in_every_prefix(counts, epochs):
    sequence = class_sequence(counts, epochs * sum(counts))
    assert np.bincount(sequence, minlength=len(counts)).tolist() == [epochs * n for n in counts]
    for length in range(1, len(sequence)):
        found = np.bincount(sequence[:length], minlength=len(counts))
        assert np.abs(found - length * np.array(counts) / sum(counts)).max() <= len(counts) / 2


def test_equal_counts_give_the_classes_in_turn():
    assert class_sequence([7, 7, 7], 8) == [0, 1, 2, 0, 1, 2, 0, 1]


@pytest.fixture
def generated(monkeypatch):
    """What each sample that reached the extractor was generated with."""
    records, calls, forward, features = [], [], Generator.forward, Extractor.all_features

    def spy_forward(self, z, labels=None, guides=None, truncation=1.0):
        precisions = torch.backends.cudnn.conv, torch.backends.cuda.matmul
        state = {"fresh_noise": self.fresh_noise, "truncation": truncation}
        state["fp32"] = all(switch.fp32_precision == "ieee" for switch in precisions)
        classes = [None] * len(z) if labels is None else labels.argmax(1).tolist()
        calls.extend(state | {"class": index} for index in classes)
        return forward(self, z, labels, guides, truncation)

    def spy_features(*arguments):
        calls.clear()
        result = features(*arguments)
        records.extend(calls)
        return result

    monkeypatch.setattr(Generator, "forward", spy_forward)
    monkeypatch.setattr(Extractor, "all_features", spy_features)
    return records


def draw_unbalanced_classes():
    draw_pictures(Path("unbalanced/common"), range(9))
    draw_pictures(Path("unbalanced/rare"), range(9, 12))
    return "--data", "unbalanced", "--conditional", "--num-image-tiles", 1


def test_classes_are_sampled_at_the_datas_frequencies(train, metrics, generated, pictures):
    train(0, *draw_unbalanced_classes(), "--extractor", "none")
    result = json.loads(metrics("--num-images", 16, "--json").out)
    assert Counter(record["class"] for record in generated) == {0: 12, 1: 4}
    assert result["class_frequencies"] and "class frequencies" in result["description"]

    generated.clear()
    assert "sampled uniformly" in metrics("--num-images", 16, "--data", pictures).err
    assert Counter(record["class"] for record in generated) == {0: 8, 1: 8}


def test_scores_of_uniform_classes_are_not_ranked_with_those_at_frequencies(train):
    train(2, "--save-every", 1, "--num-image-tiles", 1, "--extractor", "none")
    give_scores({0: 1.0, 1: 2.0, 2: 3.0})
    scores = checkpoints_of().scores.path
    scores.write_text(
        scores.read_text().replace(', "protocol": null, "class_frequencies": false', "")
    )
    give_scores({0: 30.0, 1: 20.0, 2: 25.0}, class_frequencies=True)
    assert "class_frequencies" not in score_rows()[0]
    assert checkpoints_of().ranking() == [1, 2, 0]


def test_the_fid50k_protocol(train, metrics, gantrain, generated, extractor, monkeypatch):
    data = draw_unbalanced_classes()
    for seed in range(4):  # The protocol counts duplicates.
        shutil.copy(f"unbalanced/rare/{9 + seed % 3}.png", f"unbalanced/rare/again_{seed}.png")
    train(1, *data, "--recipe", "stylegan2", "--extractor", "none")
    assert "standard Inception" in metrics("--protocol", "fid50k", status=2).err

    assert options.PROTOCOL_SAMPLES == 50_000
    monkeypatch.setattr(options, "PROTOCOL_SAMPLES", 8)
    monkeypatch.setattr(options, "MAX_DEFAULT_REALS", 4)
    sha256 = hashlib.sha256(extractor.read_bytes()).hexdigest()
    monkeypatch.setattr(inception, "STANDARD_HASH", sha256[:8])
    monkeypatch.setattr(inception, "standard_weights", lambda _: extractor)
    before = torch.backends.cudnn.conv.fp32_precision, torch.get_rng_state()

    outcome = gantrain("metrics", "--protocol", "fid50k", "--num-workers", 0, "--json")
    result = json.loads(outcome.out)
    assert (result["fake_count"], result["real_count"], result["protocol"]) == (8, 16, "fid50k")
    assert "fid50k_full" in result["description"]
    assert result["label"] == "FID-50k" and "FID-50k" in outcome.err
    assert Counter(record.pop("class") for record in generated) == {0: 5, 1: 3}
    assert generated == [{"fresh_noise": True, "truncation": 1.0, "fp32": True}] * 8
    assert torch.backends.cudnn.conv.fp32_precision == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])

    torch.manual_seed(1)
    assert json.loads(metrics("--protocol", "fid50k", "--json").out)["fd"] == result["fd"]
    generated.clear()
    plain = json.loads(metrics("--num-images", 8, "--num-reals", 12, "--json").out)
    assert not generated[0]["fresh_noise"] and plain["fd"] != result["fd"]
    assert plain["label"] == "approx. FID"
    assert Score.from_row(plain).method != Score.from_row(result).method


def test_a_score_is_the_released_one_and_ranks_with_those_that_it_stored(metrics):
    for name, seeds in (("real", range(8)), ("fake", range(8, 16))):
        Path(name).mkdir()
        for seed in seeds:  # PPM, because a compressed file's digest depends on zlib's version
            values = (np.arange(32 * 32 * 3) // 48 * (seed + 1) % 256).astype(np.uint8)
            Path(name, f"{seed}.ppm").write_bytes(b"P6 32 32 255 " + values.tobytes())
    result = json.loads(metrics("--data", "real", "--fake", "fake", "--json").out)
    assert result["data"] == "86100389b2b44d33"
    assert result["fd"] == pytest.approx(23.3865, rel=1e-3)
