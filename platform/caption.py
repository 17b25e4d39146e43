"""`python -m platform.caption` is `densecue caption`."""

import sys

from densecue.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["caption", *sys.argv[1:]]))
