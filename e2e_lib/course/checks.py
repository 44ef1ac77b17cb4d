"""The package of the exercises' checks, whose modules live beside the notebooks."""

from e2e_lib.course.location import CHECKS

__path__ = [str(CHECKS)]
