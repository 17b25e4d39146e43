import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from densecue.config.settings import merge


@pytest.fixture(scope="session")
def resnet():
    """The real weights, downloaded on first use, so that commands without a network find them."""
    from tests.video.films import RESNET

    snapshot_download(RESNET, allow_patterns=["*.json", "model.safetensors"])
    return RESNET


@pytest.fixture(scope="session")
def whisper():
    name = "openai/whisper-tiny"
    snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    return name


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """A small CLIP with random weights, as wide as the demo's features: its name, and itself."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("clip")
    config = {
        "embed_dim": 64,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"width": 32, "heads": 2, "layers": 1},
    }
    (folder / "ViT-test.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / "ViT-test.json")
    torch.manual_seed(0)
    model = open_clip.create_model("ViT-test").eval()
    save_file(model.state_dict(), folder / "random.safetensors")
    return f"ViT-test/{folder / 'random.safetensors'}", model


@pytest.fixture
def bundle_with(trained_mccl, tmp_path):
    """The demo's model, with changes to its feature recipe."""

    def make(**features) -> Path:
        folder = shutil.copytree(trained_mccl[1], tmp_path / "bundle", dirs_exist_ok=True)
        index = json.loads((folder / "bundle.json").read_text())
        (folder / "bundle.json").write_text(json.dumps(merge(index, {"features": features})))
        return folder

    return make
