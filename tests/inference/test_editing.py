import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain import UsageError, load_generator
from gantrain.errors import as_flags, command, spell
from gantrain.inference.latent_file import encode_latent
from tests.inference.stubs import LinearGenerator, latent_of, model_around, model_of, select
from tests.models import both_recipes, gap, pixels


def styles_of(model, source, **options):
    return latent_of(model, source, **options).styles


def test_a_variations_correlation_with_its_source_falls_with_the_spread(model):
    loaded = model_of(model("fast", "conditional", "guided"))
    size, source = loaded.generator.latent_dim, styles_of(loaded, 5)[0]
    assert torch.allclose(styles_of(loaded, 5, around=5, spread=0)[0], source, atol=1e-6)
    for spread in (0.3, 0.6, 1):
        varied = torch.cat([styles_of(loaded, n, around=5, spread=spread) for n in range(64)])
        similarity = torch.cosine_similarity(varied[:, :size], source[None, :size])
        assert similarity.mean() == pytest.approx((1 - spread**2) ** 0.5, abs=0.05)
        assert similarity[5] < 0.99  # Variation 5 is as unrelated to seed 5 as any other is.
        assert torch.isclose(varied[:, :size].norm(dim=1).mean(), source[:size].norm(), rtol=0.05)
        assert torch.allclose(varied[:, size:], source[size:], atol=1e-4)  # the class


def test_without_a_mapping_the_directions_are_those_that_change_the_picture_most():
    torch.manual_seed(0)
    generator = LinearGenerator(16)
    generator.layer.weight.data *= torch.tensor([1, 1, 4, 1, 1, 8, 1, 1]) / 8
    directions = model_around(generator).directions
    assert torch.allclose(directions[:2], torch.eye(8)[[5, 2]], atol=0.2)


def test_with_a_mapping_the_directions_are_the_principal_components(model):
    loaded = model_of(model("stylegan2"))
    z = torch.randn(10_000, loaded.generator.latent_dim, generator=torch.Generator().manual_seed(0))
    styles, directions = loaded.generator.styles(z)[:, 0], loaded.directions[:8]
    lengths = directions.norm(dim=1)
    assert torch.allclose((styles @ (directions.T / lengths)).std(0), lengths, rtol=0.06)
    assert torch.allclose(torch.linalg.eigvalsh(styles.T.cov()).flip(0)[:8], lengths**2, rtol=0.1)


@both_recipes
def test_edits_add_up_and_are_the_same_every_time(model, kind):
    one, other = (model_of(model(kind, "conditional", "guided")) for _ in range(2))
    torch.manual_seed(1)
    offset = 2 * one.directions[0] - one.directions[3]
    torch.manual_seed(2)
    edited = styles_of(other, 4, edit="0:+2,3:-1")
    assert torch.allclose(edited, styles_of(one, 4) + offset, atol=1e-5) and offset.norm() > 0


def test_the_sheet_shows_each_edit_above_its_label(gantrain, model):
    source = "--load-from", model("stylegan2"), "--seeds", 3
    gantrain("directions", *source, "--count", 2, "--out", "sheet.png")
    gantrain("generate", *source, "--edit", "1:-2", "--scale", 2, "--out", "edited.png")
    sheet = pixels("sheet.png")
    assert sheet.shape == (2 * 80, 7 * 64, 3)
    assert gap(sheet[80:144, 64:128], pixels("edited.png")) <= 2
    labels = [sheet[y : y + 16, x : x + 64] for y in (64, 144) for x in range(0, 7 * 64, 64)]
    assert len({label.tobytes() for label in labels}) == 14
    from_python = load_generator(model("stylegan2")).direction_sheet(3, count=2)
    assert gap(from_python, sheet) == 0
    assert "one seed" in gantrain("directions", *source, "--seeds", "1-2", status=2).err


@pytest.mark.parametrize("from_latent", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"trunc_psi": -0.5, "edit": {0: 2, 1: -0.25}},
        {"spread": 0.6},
        {"spread": 0.5, "mix_seeds": 9, "mix_from": 2, "edit": {0: 1.5}},
    ],
)
def test_a_requests_flags_repeat_its_picture(gantrain, model, from_latent, options):
    path = model("stylegan2", "conditional", "guided")
    loaded, file = model_of(path), Path("mine.safetensors")
    file.write_bytes(encode_latent(latent_of(loaded, 4), loaded.metadata))
    source, class_ = (file, None) if from_latent else (5, "daisy")
    sources = {"seeds": 7, "around": source} if "spread" in options else {"seeds": source}
    selection = select(loaded, **sources, class_=class_, **options)
    typed = spell(command("generate", **selection.request.flags, sheet=True), as_flags)
    gantrain(*shlex.split(typed)[1:], "--load-from", path, "--out", "out.png")
    (picture,), (plain,) = selection.pictures(), select(loaded, source, class_=class_).pictures()
    assert gap(pixels("out.png"), picture) <= 1
    assert np.array_equal(picture, plain) == (not options)


def test_pythons_keywords_and_the_flags_text_make_the_same_request(model):
    typed = {"around": "5", "spread": "0.6", "mix_seeds": "9", "mix_from": "2", "edit": "0:+1.5"}
    pictures = load_generator(model("stylegan2")).pictures(
        [7, 8], around=5, spread=0.6, mix_seed=9, mix_from=2, edit={0: 1.5}
    )
    assert gap(pictures, list(select(model_of(model("stylegan2")), "7-8", **typed).pictures())) == 0


def test_a_latent_refuses_any_class_but_its_own(model):
    loaded, file = model_of(model("fast", "conditional", "guided")), Path("rose.safetensors")
    file.write_bytes(encode_latent(latent_of(loaded, 0, class_="roses"), loaded.metadata))
    assert loaded.class_of(select(loaded, file, class_="roses")[0]) == "roses"
    for sources in ({"seeds": file}, {"seeds": 1, "around": file}):
        with pytest.raises(UsageError, match="its class already: roses"):
            select(loaded, **sources, class_="daisy")


@pytest.mark.parametrize(
    ("options", "keyword"),
    [
        ({"around": 1, "spread": 2}, "`spread` must be"),
        ({"guide": "map.png"}, "Drop `guide`"),
        ({"mix_seed": -1}, "`mix_seed` must be"),
        ({"truncation": "much"}, "`truncation` must be"),
        ({"scale": 0}, "`scale` must be"),
        ({"edit": {0: float("nan")}}, "`edit` must"),
        ({"edit": {"0": 1}}, "`edit` must"),
    ],
)
def test_errors_in_python_name_keywords(model, options, keyword):
    with pytest.raises(UsageError, match=keyword) as raised:
        load_generator(model("fast")).pictures(0, **options)
    assert "--" not in str(raised.value)
