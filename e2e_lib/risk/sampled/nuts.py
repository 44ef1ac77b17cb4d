"""Running nutpie's No-U-Turn sampler so that Ctrl-C stops it."""

import ctypes
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import numba
import numpy as np
import nutpie
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc
from tqdm.auto import tqdm

from e2e_lib._inputs import Floats

# Compiled once for all shapes, and free of the GIL so that chains run side by side. Numba renews
# a function's cache only when its own file changes: after editing a callee, delete __pycache__.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

Draw = dict[str, tuple[tuple[str, ...], Any]]  # each variable's dimensions and values


class Model(NamedTuple):
    """A posterior, in coordinates in which it is close to a standard normal."""

    size: int
    # At a point: the log density, its gradient, and the state that the point stands for.
    evaluate: Callable[[Floats], tuple[float, Floats, Any]]
    describe: Callable[[Any, np.random.Generator], Draw]  # a state's variables
    coords: dict[str, list[str]]  # labels of dimensions besides the blocks and assets
    # In a state: realised over forecast variance of the model's past minimum-variance portfolios.
    risk_multiple: Callable[[Any], float] = lambda state: 1.0

    def density(self, point: Floats) -> tuple[float, Floats]:
        """The log density and its gradient. An overflow counts as a divergence."""
        try:
            return self.evaluate(point)[:2]
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(self.size)


def covariances(roots: Floats) -> Draw:
    """The variables that all models share, from square roots for each block and for the next."""
    covariance = roots @ roots.mT.copy()  # without the copy NumPy picks a slower routine
    return {
        "covariance": (("block", "asset", "other_asset"), covariance[:-1]),
        "next_covariance": (("asset", "other_asset"), covariance[-1]),
    }


def for_nutpie(model: Model, progress: bool) -> Any:
    """Compile the model's density, or load it from the cache, and wrap it for `sample`."""
    compile_aside(lambda: model.density(np.zeros(model.size)), progress)

    def start_chain() -> Any:
        # Never released, so that Python keeps its state for the chain's thread, a few kilobytes.
        # Building that anew for each gradient, under the GIL, costs as much as the gradient.
        ctypes.pythonapi.PyGILState_Ensure()
        return model.density

    return from_pyfunc(
        model.size,
        make_logp_fn=start_chain,
        make_expand_fn=lambda *seeds: lambda point: {"point": point},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(model.size,)],
        expanded_names=["point"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, model.size),
    )


def compile_aside(work: Callable[[], Any], progress: bool) -> Any:
    """Call `work` in another thread: in this one, LLVM would delay or swallow Ctrl-C."""
    message = "Compiling the model: {elapsed}"
    with ThreadPool(1) as pool, tqdm(bar_format=message, leave=False, disable=not progress) as bar:
        result = pool.apply_async(work)
        while not result.ready():
            result.wait(0.2)
            bar.refresh()
    return result.get()


def sample(
    compiled: Any, *, draws: int, tune: int, chains: int, progress: bool = True, **settings: Any
) -> xr.DataTree:
    """``nutpie.sample``, except that Ctrl-C raises where nutpie would return a short trace."""
    total = chains * (tune + draws)
    with tqdm(total=total, desc="Sampling", unit="draw", leave=False, disable=not progress) as bar:

        def advance(states: list[Any]) -> None:
            bar.update(sum(state.finished_draws for state in states) - bar.n)

        settings |= {"save_warmup": False, "progress_bar": False, "progress_callback": advance}
        sampler = nutpie.sample(
            compiled, draws=draws, tune=tune, chains=chains, blocking=False, **settings
        )
        try:
            return sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
