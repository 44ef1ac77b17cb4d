"""Where the course's sources are: beside the package in a checkout, in the wheel otherwise."""

from pathlib import Path

LIBRARY = Path(__file__).resolve().parents[1]
_PACKAGED = LIBRARY.with_name("e2e_course")
ROOT = _PACKAGED if _PACKAGED.is_dir() else LIBRARY.parent
NOTEBOOKS = ROOT / "notebooks"
NUMBERS = NOTEBOOKS / "numbers"
CHECKS = NOTEBOOKS / "checks"
