"""Run `deepvfa train` with the arguments of this script."""

import sys

from deepvfa.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
