"""What an algorithm adds to the section of a `train` stage: `section` in NAME.py."""
