"""Limits on input, set well above real use, so that a runaway file is refused at once."""

YAML_BYTES = 4 << 20
YAML_DEPTH = 50
YAML_VALUES = 100_000
"""Keys and values in a file, with every alias expanded."""
RUNS = 100_000
"""Runs in one stage."""
CODE_BYTES = 16 << 20
CODE_FILES = 2_000
INPUT_BYTES = 2 << 30
"""Any other file that a spec refers to."""
INLINE_BYTES = 256 << 10
"""A larger file is not inlined in a spec, but kept in the store."""
NAME_LENGTH = 253
