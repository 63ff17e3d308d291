"""The command line."""

from skitter.cli.app import main

__all__ = ["main"]
