"""An older home of names in `densecue.identifiers`."""

from densecue.identifiers import VIDEO_SUFFIXES, matching_id, without_video_suffix

__all__ = ["VIDEO_SUFFIXES", "matching_id", "without_video_suffix"]
