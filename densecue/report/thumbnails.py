"""A strip of small frames along a video's timeline, where its file is at hand."""

import base64
import io
import logging
from collections.abc import Sequence
from pathlib import Path

from PIL.Image import Image

from densecue.data.video_files import BadFileError, find_videos
from densecue.identifiers import IdIndex
from densecue.report.review import VideoReview

logger = logging.getLogger(__name__)

_FRAMES, _LONGEST_SIDE = 8, 192


def add_thumbnails(videos: Sequence[VideoReview], folder: Path) -> None:
    from densecue.video.frames import frames_at

    files = find_videos(folder)
    ids = IdIndex(files)
    for video in videos:
        if not (name := ids.match(video.id)):
            continue
        try:
            frames = frames_at(
                files[name].path, _FRAMES / video.duration, range(_FRAMES), _LONGEST_SIDE
            )
            video.thumbnails = [_as_uri(frame) for frame in frames]
        except BadFileError as error:
            logger.warning("Warning: %s gets no thumbnails: %s", video.id, error)


def _as_uri(frame: Image) -> str:
    """The page stays one file."""
    content = io.BytesIO()
    frame.save(content, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
