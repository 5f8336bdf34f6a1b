import json
from pathlib import Path

import torch

from gantrain.config.location import RunLocation
from gantrain.inference.sampler import from_uint8
from gantrain.networks.base import Generator
from gantrain.reporting.overview import overview
from gantrain.reporting.run_summary import RunSummary
from tests.synthetic.conftest import draw_tinted, tinted


def test_a_class_that_is_not_learnt_is_a_warning_everywhere(train, metrics, extractor, monkeypatch):
    seeds, drawn_class = iter(range(1000, 10_000)), [0, 0]

    def forward(self, z, labels, *rest):
        pictures = (tinted(next(seeds), drawn_class[label]) for label in labels.argmax(1))
        return torch.stack([from_uint8(picture, z.device) for picture in pictures])

    draw_tinted("data/train", 0, (16, 8), ("blue", "red & co"))
    draw_tinted("data/val", 100, (6, 6), ("blue", "red & co"))
    few = "--extractor", extractor, "--calculate-fid-num-images", 24, "--num-image-tiles", 1
    with monkeypatch.context() as patch:
        patch.setattr("gantrain.loop.callbacks.scoring.Scorer.on_end", lambda *_: None)
        train(1, "--data", "data", "--conditional", *few)
    monkeypatch.setattr(Generator, "forward", forward)
    assert "A class is not learnt" in train(1, "--data", "data").err

    outcome = metrics("--num-images", 24, "--json")
    result = json.loads(outcome.out)
    blue, red = result["classes"]
    assert (blue["recognised"], red["recognised"], red["real_recognised"]) == (1, 0, 1)
    assert (blue["fake_count"], red["fake_count"], red["real_count"]) == (16, 8, 8)
    assert red["fd"] > 2 * blue["fd"] and red["coverage"] < blue["coverage"]
    assert result["held_out_copies"] is not None and "by class" in outcome.err
    for warnings in (result["warnings"], overview(RunSummary(RunLocation()))["warnings"]):
        (message,) = (warning["message"] for warning in warnings if warning["kind"] == "classes")
        assert "red & co 0% (real ones 100%)" in message and "blue" not in message
    page = Path(result["report"]).read_text("utf-8")
    assert "red &amp; co" in page.split('class="failing"')[1].partition("</tr>")[0]

    drawn_class[1] = 1
    assert "not learnt" not in metrics("--num-images", 24).err
    assert "not learnt" not in Path(result["report"]).read_text("utf-8")
