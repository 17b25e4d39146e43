"""`python -m platform.report` is `densecue report`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["report", *sys.argv[1:]]))
