import http.server
import shutil
import socket
import threading
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from gantrain.errors import UsageError
from gantrain.networks.backbone.features import Backbone
from gantrain.networks.backbone.pretrained import Pretrained, as_file, load_pretrained
from tests.support import differing, saved, steps_saved


def test_the_folded_backbone_computes_timms_features(backbone):
    model, weights = load_pretrained(str(backbone))
    torch.manual_seed(0)
    for name in weights:
        if "running" in name:
            weights[name] = torch.rand_like(weights[name]) + 0.5
    plain = timm.create_model(model).eval()
    plain.load_state_dict(weights)
    images, folded = torch.rand(2, 3, 64, 64), Backbone(model, weights, 64)
    mean, deviation = (
        torch.tensor(plain.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    expected = plain.forward_intermediates((images - mean) / deviation, intermediates_only=True)
    torch.testing.assert_close(folded(2 * images - 1), expected[-4:], atol=1e-4, rtol=1e-4)
    assert sum(type(part) is torch.nn.BatchNorm2d for part in folded.modules()) < 3


@pytest.mark.parametrize("model", ["test_vit", "test_efficientnet", "test_convnext"])
def test_other_families_train_from_a_torch_file(train, model):
    torch.save(timm.create_model(model).state_dict(), f"{model}.pth")
    train(1, "--backbone", f"{model}.pth")
    train(1, "--name", "bare")
    assert differing(saved().part("generator"), saved("bare").part("generator"))


def with_a_transformer(backbone):
    """A file of the backbone and, beside it, a very small untrained transformer."""
    torch.manual_seed(0)
    transformer = Pretrained("test_vit", timm.create_model("test_vit").state_dict())
    path = Path("both.safetensors").absolute()
    path.write_bytes(as_file(Pretrained.joined([load_pretrained(str(backbone)), transformer])))
    return path


def test_a_transformers_tokens_follow_the_stages(backbone):
    both = load_pretrained(str(with_a_transformer(backbone)))
    first, (model, weights) = both.networks()
    plain = timm.create_model(
        model,
    ).eval()
    plain.load_state_dict(weights)
    images, joined = torch.rand(2, 3, 160, 160), Backbone(*both, 160)
    maps = joined(2 * images - 1)
    torch.testing.assert_close(maps[:4], Backbone(*first, 160)(2 * images - 1))
    mean, deviation = (torch.tensor(plain.pretrained_cfg[key]) for key in ("mean", "std"))
    normalized = (images - mean[:, None, None]) / deviation[:, None, None]
    blocks = plain.get_intermediate_layers(normalized, [1, 3], return_prefix_tokens=True)
    for ours, tokens in zip(maps[4:], blocks, strict=True):
        expected = sum(torch.nn.functional.layer_norm(x, x.shape[-1:]) for x in tokens)
        torch.testing.assert_close(ours.flatten(2).mT, expected, atol=1e-4, rtol=1e-4)


def test_a_transformer_gets_heads_that_the_generator_learns_from(train, backbone):
    train(1, "--backbone", backbone, "--name", "alone", "--image-size", "48x32")
    train(1, "--backbone", with_a_transformer(backbone), "--image-size", "48x32")
    assert "heads.6.0.weight" in differing(
        *(saved(number=number).part("discriminator") for number in (0, 1))
    )
    assert differing(saved().part("generator"), saved("alone").part("generator"))


def test_only_a_transformer_can_be_the_second_network(backbone):
    twice = Pretrained.joined([load_pretrained(str(backbone))] * 2)
    with pytest.raises(UsageError, match="vision transformer"):
        Backbone(*twice, 64)


def test_the_backbone_is_pinned_by_hash_and_not_stored(gantrain, train, backbone):
    Path("moved").mkdir()
    moved = shutil.copy(backbone, "moved")
    train(1, "--backbone", backbone)
    train(2, "--backbone", moved)
    assert not any("layer1" in name for name in saved().arrays)

    weights = safetensors.torch.load(backbone.read_bytes())
    weights["bn1.bias"] += 1
    safetensors.torch.save_file(weights, moved)
    assert "holds other weights" in train(3, "--backbone", moved, status=2).err
    shutil.rmtree("moved")
    gantrain("generate")


class Planted:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_a_weights_file_is_never_run(train):
    torch.save({"weight": Planted()}, "resnet18.pt")
    assert "something other than weights" in train(0, "--backbone", "resnet18.pt", status=2).err
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("resnet18.a1_in1", "Did you mean resnet18.a1_in1k?"),
        ("gone.safetensors", "cannot read"),
        ("unknown.safetensors", "Name the file after its timm model"),
    ],
)
def test_a_wrong_backbone_names_the_cure(train, name, said):
    safetensors.torch.save_file({"weight": torch.zeros(2)}, "unknown.safetensors")
    assert said in train(0, "--backbone", name, status=2).err


def test_a_silent_hub_is_given_up_on_and_the_ways_out_are_named(processes, tiny):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_HUB_OFFLINE": 0, "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        process = processes.gantrain(
            *tiny, "--backbone", "resnet18", HF_HUB_ETAG_TIMEOUT=9999, **hub
        )
        text = process.finish(1)
    assert "gantrain fetch" in text and "--backbone none" in text and "Traceback" not in text
    assert steps_saved() == []


def test_fetch_downloads_ahead_and_writes_a_file_to_carry(processes, train, backbone):
    content = backbone.read_bytes()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path.endswith("model.safetensors") else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", '"weights"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    name = "test_resnet.r160_in1k"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_HUB_OFFLINE": 0, "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        processes.gantrain("fetch", "--backbone", name, "--out", "carried", **hub).finish()
        server.shutdown()
    processes.gantrain(
        "demo", "--backbone", name, "--num-train-steps", 0, "--image-size", 16
    ).finish()
    train(1, "--backbone", "carried")
    pins = [saved(run).header.architecture["backbone"]["sha256"] for run in ("demo", "default")]
    assert pins[0] == pins[1]


def test_the_demo_works_offline(processes):
    text = processes.gantrain("demo", "--num-train-steps", 2, "--image-size", 16).finish()
    assert "trains without one" in text and steps_saved("demo") == [0, 2]
    assert Path(text.partition("Its pictures: ")[2].splitlines()[0]).is_file()
