"""The command line of a benchmark whose parts can be run one at a time."""

import argparse
from collections.abc import Collection
from pathlib import Path

from . import inquest


def parse_options(description: str, parts: Collection[str], scaled: str) -> argparse.Namespace:
    """`scaled` is what `--scale` multiplies."""
    parser = argparse.ArgumentParser(description=description, epilog=inquest.WHICH_BINARY)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--scale", type=float, default=1, help=f"multiplies the number of {scaled}")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    return options
