"""The whole programs that `programs.py` times, in a module for each interface."""
