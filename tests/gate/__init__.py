"""Builds the kernels for cards that we lack, and reads the machine code."""
