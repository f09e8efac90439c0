"""The settings of each algorithm, apart from its code so that reading a spec needs no torch."""
