"""`python -m platform.score` is `densecue score`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["score", *sys.argv[1:]]))
