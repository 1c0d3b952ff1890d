"""Judges a run by what it left behind. It knows Inquest only by its documented formats."""
