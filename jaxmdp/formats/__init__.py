"""Model files: tables, NumPy archives and Cassandra's format."""

from jaxmdp.formats.by_suffix import load, save
from jaxmdp.formats.demonstrations import load_demonstrations, save_demonstrations

__all__ = ["load", "load_demonstrations", "save", "save_demonstrations"]
