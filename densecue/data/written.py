"""Tell the files that densecue wrote, and nobody changed since, from a user's own.

A folder of results has a hidden record, with a line of JSON for each file that was written there.
"""

import json
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from densecue.errors import InputError, raise_problems
from densecue.files import fingerprint_path, read_bytes

RECORD = ".densecue-written"
_SUBTITLES = (".srt", ".vtt")
# A correction leaves a cue's times or its text, and other subtitles have neither.
_SHARED_LINES = 1 / 3


class Written:
    """The record of one folder."""

    def __init__(self, folder: Path) -> None:
        self._record = folder / RECORD
        self._hashes: set[str] = set()
        self._lines: dict[str, list[set[int]]] = defaultdict(list)
        with suppress(InputError):
            for entry in read_bytes(self._record).splitlines():
                with suppress(ValueError, TypeError):  # A kill may cut an entry short.
                    self._add(*json.loads(entry))

    def _add(self, name: str, content: str, lines: Iterable[int]) -> None:
        self._hashes.add(content)
        self._lines[name].append(set(lines))

    def is_replaceable(self, file: Path) -> bool:
        """Whether writing it loses nothing of a user's."""
        return not file.is_file() or fingerprint_path(file) in self._hashes

    def require_replaceable(self, files: Iterable[Path], flag: str) -> None:
        raise_problems(
            f"nothing was overwritten. Give {flag} another place, or go on with --allow overwrite",
            [
                f"{file} was corrected, or is not on record as densecue's own"
                for file in files
                if not self.is_replaceable(file)
            ],
        )

    def free_name(self, file: Path) -> Path:
        """The file if it is replaceable, or else the first such of NAME-2, NAME-3 and so on."""
        names = (file.with_stem(f"{file.stem}-{n}") if n > 1 else file for n in count(1))
        return next(filter(self.is_replaceable, names))

    def holds_captions(self, subtitles: Path) -> bool:
        """Whether `caption` wrote this subtitle file, even if it was corrected since."""
        if not self._hashes:
            return False
        try:
            content, lines = fingerprint_path(subtitles), _line_hashes(subtitles)
        except InputError:
            return False
        return content in self._hashes or any(
            len(lines & ours) > _SHARED_LINES * len(ours) for ours in self._lines[subtitles.name]
        )

    @contextmanager
    def writing(self, file: Path) -> Iterator[Path]:
        """Yield a path to write, which then becomes `file`.

        The entry comes first, so that a kill leaves no file off the record.
        """
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".partial-") as folder:
            yield (scratch := Path(folder, file.name))
            lines = sorted(_line_hashes(scratch)) if file.suffix.lower() in _SUBTITLES else []
            entry = file.name, fingerprint_path(scratch), lines
            if entry[1] not in self._hashes or file.name not in self._lines:
                with self._record.open("a", encoding="utf-8") as record:
                    record.write(f"\n{json.dumps(entry)}")
                self._add(*entry)
            scratch.replace(file)


def _line_hashes(subtitles: Path) -> set[int]:
    lines = map(bytes.strip, read_bytes(subtitles).splitlines())
    return {zlib.crc32(line) for line in lines if line and not line.isdigit() and line != b"WEBVTT"}
