"""One small set of annotations, written in every format."""

import csv
import io
import json

import openpyxl

from densecue.formats.annotations import annotations_to_json, read_annotations

HEADER = ("video", "start", "end", "caption")
ROWS = [
    ("00607", 0, 12.5, "Sauté the onion, slowly"),
    ("00607", 61.1, 1234.5, 'He says "done"'),
    ("1E5", 3, 7.125, "A dog runs"),
    ("-abc", 0.5, 3725, "Crème brûlée; it’s served"),
]


def by_video(rows=ROWS, duration=None):
    """The rows as `inspect --json` shows them."""
    videos = {}
    for video, start, end, caption in rows:
        entry = videos.setdefault(video, {"duration": duration, "timestamps": [], "sentences": []})
        entry["timestamps"].append([start, end])
        entry["sentences"].append(caption)
    return videos


def read(folder, content, name="a.csv", subset=None):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return annotations_to_json(read_annotations(folder / name, subset))


def clock(seconds, mark="."):
    hours, minutes = int(seconds // 3600), int(seconds // 60 % 60)
    return f"{hours:02}:{minutes:02}:{seconds % 60:06.3f}".replace(".", mark)


def table(rows=ROWS, header=HEADER, time=str, **dialect):
    text = io.StringIO()
    body = [(video, time(start), time(end), *rest) for video, start, end, *rest in rows]
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *body])
    return text.getvalue()


def workbook(**sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row_number, row in enumerate(rows, 1):
            for column, cell in enumerate(row, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(row_number, column, value)
                if number_format:
                    written.number_format = number_format
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def charades(rows=ROWS):
    return "".join(f"{video} {start} {end}##{caption}\n" for video, start, end, caption in rows)


def youcook2(rows=ROWS):
    database = {}
    for video, start, end, caption in rows:
        entry = database.setdefault(video, {"subset": "training", "annotations": []})
        entry["annotations"].append({"segment": [start, end], "sentence": caption})
    return json.dumps({"database": database}, ensure_ascii=False, indent=1)


def vitt(*entries):
    """Each entry is an id and its `(milliseconds, tag)` pairs."""
    lines = (
        {"id": video, "annotations": [{"timestamp": time, "tag": tag} for time, tag in tags]}
        for video, *tags in entries
    )
    return "".join(json.dumps(line) + "\n" for line in lines)


def srt(rows=ROWS):
    return "".join(
        f"{number}\n{clock(start, ',')} --> {clock(end, ',')}\n{caption}\n\n"
        for number, (_, start, end, caption) in enumerate(rows, 1)
    )


def vtt(rows=ROWS):
    cues = (f"{clock(start)} --> {clock(end)}\n{caption}\n\n" for _, start, end, caption in rows)
    return "WEBVTT\n\n" + "".join(cues)
