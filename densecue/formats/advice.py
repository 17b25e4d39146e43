"""What the messages of every reader advise."""

from pathlib import Path

from densecue.errors import InputError

SIMPLEST_TABLE = (
    "The simplest table that densecue reads is a CSV file with the header video,start,end,caption "
    "and rows such as clip.mp4,0,4.5,A dog runs"
)
NAME_UNIT = (
    "Name the unit with --time-unit, and the rate of frames with --frame-rate (in a card: "
    "time_unit and frame_rate under annotation_format or speech_format)."
)
NAME_ENCODING = (
    "save it as UTF-8, or name its encoding with --encoding (in a card: under annotation_format "
    "or speech_format)"
)


def name_columns(*roles: str) -> str:
    flags = " ".join(f"--column {role}=NAME" for role in roles)
    lone = " With video=none, the file is one video." if "video" in roles else ""
    return (
        f"Name the right one with {flags} (in a card: columns under annotation_format or "
        f"speech_format).{lone}"
    )


def unknown_layout(path: Path, detail: str = "") -> InputError:
    return InputError(f"{path} is in no format that densecue reads. {detail}{SIMPLEST_TABLE}")
