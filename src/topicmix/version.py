"""The version number, in its own module so that any layer can import it."""

__version__ = "0.3.0"
