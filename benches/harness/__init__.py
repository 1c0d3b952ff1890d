"""The benchmarks, and what they share. They read /proc, so they run on Linux only."""

from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
ROOT = BENCHES.parent
