"""`python -m platform.evaluate` is `densecue evaluate`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["evaluate", *sys.argv[1:]]))
