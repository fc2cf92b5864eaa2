"""The benchmark behind ``sateen bench``. It has no Python interface."""
