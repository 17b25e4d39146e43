"""`python -m platform.prepare` is `densecue prepare`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["prepare", *sys.argv[1:]]))
