"""`python -m platform.train` is `densecue train`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
