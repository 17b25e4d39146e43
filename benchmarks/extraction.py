"""Time the extraction of features from 1080p video, beside a plain loop of PyAV and open_clip.

python benchmarks/extraction.py DATA/videos/tears_of_steel.webm

The video is first encoded again as 1080p H.264 at 30 frames a second, with x264's usual structure
of frames. Without one, a moving pattern stands in.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import open_clip
import torch
from PIL import Image
from ratios import arguments, compare
from safetensors.torch import save_file

from densecue.data.extracted import Extraction
from densecue.video.extractor import Extractor
from densecue.video.frames import frames_at

_RATE, _SIZE = 30, (1920, 1080)


def pattern() -> Iterator[Image.Image]:
    noise = np.random.default_rng(0).integers(256, size=(60, 400, 3), dtype=np.uint8)
    wide = Image.fromarray(noise).resize((7200, _SIZE[1]))
    return (wide.crop((left % 5000, 0, left % 5000 + _SIZE[0], _SIZE[1])) for left in count(0, 3))


def write_1080p(source: Path | None, seconds: int, path: Path) -> None:
    times = np.arange(seconds * _RATE) / _RATE
    images = frames_at(source, times.tolist(), _SIZE[0]) if source else pattern()
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", _RATE, {"preset": "veryfast", "crf": "20"})
        stream.width, stream.height = _SIZE
        for image in islice(images, len(times)):
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def plain_features(
    path: Path, model: Any, preprocess: Callable[..., Any], device: torch.device, threads: bool
) -> np.ndarray:
    """One frame a second: the one on screen at its middle."""
    with av.open(path) as container, torch.inference_mode():
        if threads:
            container.streams.video[0].thread_type = "AUTO"
        frames = islice(container.decode(video=0), _RATE // 2, None, _RATE)
        pixels = torch.stack([preprocess(frame.to_image()) for frame in frames])
        rows = [model.encode_image(part.to(device), normalize=True) for part in pixels.split(32)]
        return torch.cat(rows).float().cpu().numpy()


def main() -> None:
    parser = arguments(__doc__, videos=1, repeats=3, reads_youcook2=False)
    parser.add_argument("video", type=Path, nargs="?")
    parser.add_argument("--seconds", type=int, default=40)
    about = "open_clip's MODEL/TAG, or MODEL for random weights"
    parser.add_argument("--encoder", default="ViT-B-32-quickgelu/openai", help=about)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    name, _, tag = args.encoder.partition("/")
    model, _, preprocess = open_clip.create_model_and_transforms(name, pretrained=tag or None)
    with tempfile.TemporaryDirectory() as scratch:
        write_1080p(args.video, args.seconds, path := Path(scratch, "1080p.mp4"))
        if not tag:
            save_file(model.state_dict(), tag := f"{scratch}/random.safetensors")
        recipe = Extraction(encoder=f"{name}/{tag}", fps=1, normalized=True)
        ours = partial(Extractor(recipe, args.device).features, path)
        plain = partial(plain_features, path, model.to(args.device).eval(), preprocess, args.device)
        cosines = np.vecdot(ours()[0].astype(np.float32), plain(True))
        contestants = {
            "plain loop": partial(plain, False),
            "plain loop, with FFmpeg's threads": partial(plain, True),
            "densecue": ours,
        }
        compare(contestants, args)
    print(
        f"{args.seconds} s of video. The cosine of the features: mean {cosines.mean():.5f}, "
        f"least {cosines.min():.5f}"
    )


if __name__ == "__main__":
    main()
