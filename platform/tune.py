"""`python -m platform.tune` is `densecue tune`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["tune", *sys.argv[1:]]))
