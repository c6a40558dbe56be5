"""Runs the `qdp` command, as `python -m qumat_qdp` and `torchrun -m qumat_qdp` do."""

import sys

from qumat_qdp._cli import main

if __name__ == "__main__":
    sys.exit(main())
