"""nutpie's two calls for the notebooks' own PyMC models, with progress shown and Stop obeyed."""

from typing import Any

import nutpie

from e2e_lib.risk.sampled.nuts import compile_aside, sample

__all__ = ["compile_model", "sample"]


def compile_model(model: Any, **options: Any) -> Any:
    """``nutpie.compile_pymc_model``, which says that it is compiling and can be interrupted."""
    return compile_aside(lambda: nutpie.compile_pymc_model(model, **options), progress=True)
