"""OPTIMIST adds the same figures as POIS."""

from rlfleet.report.sections.algorithms.pois import section

__all__ = ["section"]
