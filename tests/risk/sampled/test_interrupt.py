"""Ctrl-C is a real signal here, sent to a process of its own."""

import os
import signal
import subprocess
import sys
import time

import pytest

PROGRAM = """
import signal, time
from e2e_lib import fit_covariance, load_etfs
from e2e_lib.course.mcmc import compile_model
signal.signal(signal.SIGINT, signal.default_int_handler)
returns = load_etfs().iloc[-300:, :5]
{before}
try:
    print("started", flush=True)
    {work}
except KeyboardInterrupt:
    print("interrupted", flush=True)
    {after}
    raise
"""
QUICK = "fit_covariance(returns, draws=10, tune=10, require_convergence=False, progress=False)"
IDLE = "t = time.process_time(); time.sleep(0.5); print(time.process_time() - t < 0.05)"
PYMC = (
    "import pymc as pm\nwith pm.Model() as model: pm.StudentT('x', pm.Gamma('nu', 2, 1), shape=3)"
)


def interrupt(environment=None, before="", after="", *, work):
    """Return what the program prints after the signal, and all that it wrote to stderr."""
    process = subprocess.Popen(
        [sys.executable, "-c", PROGRAM.format(before=before, work=work, after=after)],
        env=os.environ | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        assert process.stdout.readline() == "started\n"
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=30)
    finally:
        process.kill()
    return printed.split(), errors


pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGINT to send")


def test_sampling_stops_and_leaves_no_chain_running():
    printed, errors = interrupt(
        before=QUICK, work="fit_covariance(returns, tune=10**6)", after=IDLE
    )
    assert printed == ["interrupted", "True"]
    assert "Sampling" in errors


def test_compiling_is_announced_and_stops(tmp_path):
    printed, errors = interrupt({"NUMBA_CACHE_DIR": str(tmp_path)}, work="fit_covariance(returns)")
    assert printed == ["interrupted"]
    assert "Compiling" in errors and "Sampling" not in errors


def test_a_notebook_s_own_model_stops_compiling(tmp_path):
    empty = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    printed, errors = interrupt(empty, PYMC, work="compile_model(model)")
    assert printed == ["interrupted"]
    assert "Compiling" in errors
