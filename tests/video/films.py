"""Synthetic videos, rendered with PyAV: coloured shapes that drift over a grey ground."""

import csv
import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from densecue import Event

CASES = Path(__file__).parents[1] / "cases"
RESNET = "timm/resnet18.a1_in1k"
SCENES = {
    "A red ball rolls along.": ("ellipse", (220, 30, 30)),
    "A blue box slides past.": ("rectangle", (30, 60, 220)),
    "A green kite flies by.": ("kite", (30, 190, 60)),
    "Yellow stripes drift across.": ("stripes", (235, 215, 40)),
}


def expected(name):
    return json.loads((CASES / name).with_suffix(".expected.json").read_text())


def write_video(path, frames, end, *, rotation=0, mirror=False, aspect=None, sound=None, **options):
    """`frames` are pairs of a time and an image, each on screen until the next or `end`."""
    frames = [(round(time * 1000), image) for time, image in frames]
    ends = [*(time for time, _ in frames[1:]), round(end * 1000)]
    lengths = {time: until - time for (time, _), until in zip(frames, ends, strict=True)}
    with open(path, "wb") as file, av.open(file, "w", options=options) as container:
        stream = container.add_stream("libx264", options={"preset": "ultrafast", "crf": "20"})
        stream.width, stream.height = frames[0][1].size
        stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        audio = None if sound is None else container.add_stream("aac", 16_000, layout="mono")

        def mux(packets):
            for packet in packets:
                packet.duration = lengths[packet.pts]
                container.mux(packet)

        for time, image in frames:
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            mux(stream.encode(frame))
        mux(stream.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(np.float32([sound]), "fltp", "mono")
            samples.sample_rate, samples.pts = 16_000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return path


def grey(level):
    return Image.new("RGB", (32, 32), (level,) * 3)


def write_greys(path, seconds, rate=5, **options):
    """The grey level is ten times the time."""
    times = np.arange(0, seconds, 1 / rate)
    return write_video(path, [(t, grey(round(10 * t))) for t in times], seconds, **options)


def story(rng, duration=12, most=3):
    """From two to `most` different scenes, which change at random whole seconds."""
    count, shortest = int(rng.integers(2, most + 1)), duration // (most + 1)
    shares = rng.dirichlet(np.ones(count))
    lengths = shortest + rng.multinomial(duration - shortest * count, shares)
    edges = [0, *np.cumsum(lengths).tolist()]
    sentences = rng.permutation(list(SCENES))[:count].tolist()
    return [Event(*event) for event in zip(edges, edges[1:], sentences, strict=False)]


def render(path, events, rng, rate=4):
    ground, frames = int(rng.integers(110, 150)), []
    for event in events:
        shape, colour = SCENES[event.sentence]
        y, size = rng.uniform(40, 56), rng.uniform(22, 30)
        for time in np.arange(event.start, event.end, 1 / rate):
            image = Image.new("RGB", (128, 96), (ground,) * 3)
            x = 48 + 32 * (time - event.start) / (event.end - event.start)
            _draw(ImageDraw.Draw(image), shape, colour, x, y, size)
            frames.append((time, image))
    return write_video(path, frames, events[-1].end)


def _draw(draw, shape, colour, x, y, size):
    if shape == "kite":
        draw.regular_polygon((x, y, size * 1.2), 3, fill=colour)
    elif shape == "stripes":
        for offset in range(-40, 41, 16):
            draw.rectangle((x + offset - 4, 0, x + offset + 4, 96), colour)
    else:
        getattr(draw, shape)((x - size, y - size, x + size, y + size), colour)


def write_table(path, events_by_video):
    with path.open("w", newline="") as file:
        rows = ([id_, e.start, e.end, e.sentence] for id_, v in events_by_video.items() for e in v)
        csv.writer(file).writerows([["video", "start", "end", "caption"], *rows])
    return path


def write_collection(folder, count, seed=0, **kind):
    """`videos/` and `captions.csv`, as the README's walk-through has them."""
    rng = np.random.default_rng(seed)
    (folder / "videos").mkdir(parents=True)
    stories = {f"clip-{number:02}.mp4": story(rng, **kind) for number in range(count)}
    for name, events in stories.items():
        render(folder / "videos" / name, events, rng)
    write_table(folder / "captions.csv", stories)
    return stories
