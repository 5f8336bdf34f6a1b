import dataclasses

import pytest
import torch
import torch.nn.functional as F

from gantrain.recipes.fast import Fast
from gantrain.runs import checkpoint
from gantrain.runs.migration import migrate
from tests.released.cases import HERE
from tests.training.test_step import new_settings


def header_of(version, name):
    path = HERE / f"format_{version}" / "checkpoints" / name / "model_1.safetensors"
    return dataclasses.asdict(checkpoint.read_header(path))


@pytest.mark.parametrize(
    ("data", "classes", "labels"),
    [
        ("pets", ["cat", "dog"], "folders"),
        ("pets.zip", ["0", "1"], "auto"),
        ("<Python list>", ["cat", "dog"], "auto"),
    ],
)
def test_a_run_that_began_in_format_1_keeps_its_labels_and_gets_a_range(data, classes, labels):
    header = header_of(1, "fast-conditional") | {"classes": classes}
    header["settings"] |= {"data": [data], "labels": "legacy", "value_range": "legacy"}
    settings = migrate(header)["settings"]
    assert (settings["labels"], settings["value_range"]) == (labels, "auto")


def test_what_a_run_chose_is_kept():
    header = header_of(2, "fast-conditional-guided")
    header["settings"] |= {"labels": "/a/table.csv", "value_range": "0,4095", "patience": 3}
    assert migrate(header) == header


def test_pixel_art_keeps_the_upsampling_that_its_heads_were_trained_on(backbone):
    header = header_of(2, "fast")
    header["settings"]["pixel_art"] = True
    del header["architecture"]["backbone"]["upsampling"]
    settings = new_settings("fast", image_size=32, pixel_art=True, backbone=str(backbone))
    images = torch.randn(2, 3, 32, 32)
    for stored, mode in ((migrate(header)["architecture"], "nearest"), (None, "bilinear")):
        network = Fast(settings, stored).backbone
        upsampled = F.interpolate(images, network.input_shape, mode=mode)
        torch.testing.assert_close(network(images), network(upsampled))


def test_both_formats_give_one_description_of_one_network():
    one, two = (header_of(version, "stylegan2")["architecture"] for version in (1, 2))
    assert one == two


def test_a_subclass_of_fast_gets_what_its_inherited_code_reads():
    header = header_of(2, "fast")
    header["settings"]["recipe"] = "Mine"
    del header["architecture"]["generator"]["coarse_outputs"]
    assert migrate(header)["architecture"]["generator"]["coarse_outputs"] == []


def test_the_networks_of_a_users_recipe_get_no_new_arguments():
    header = header_of(2, "fast")
    header["settings"]["recipe"] = "Mine"
    header["architecture"] = {"generator": {"depth": 3}, "discriminator": {"depth": 2}}
    assert migrate(header)["architecture"].items() >= header["architecture"].items()
