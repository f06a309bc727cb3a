"""Fits applied to trained runs. The costly ones are kept in the store beside their run."""
