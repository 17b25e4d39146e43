"""The most that densecue reads. Each is far above real use; docs/formats.md states them."""

MAX_FILE_BYTES = 2**30
"""Of an annotation, transcript, caption or prediction file."""
MAX_WORKBOOK_BYTES = 2**28
"""Of an xlsx file once unpacked."""
MAX_NESTING = 64
"""Lists and objects within each other, in JSON."""
MAX_EVENTS_PER_VIDEO = 50_000
MAX_VIDEO_SECONDS = 24 * 3600
MAX_FEATURE_BYTES = 2**31
"""Of one video's features once unpacked. A file of many videos may have any size."""
