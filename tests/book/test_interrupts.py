"""Jupyter's Stop button, pressed on a real kernel."""

import time

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager


@pytest.fixture
def run(tmp_path):
    """Runs a cell, and gives the name of its error, or else what it printed."""
    kernel = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    kernel.start_kernel(cwd=tmp_path)
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)

    def run(code, *, timeout=600):
        printed = []

        def listen(message):
            printed.append(message["content"].get("text", ""))
            if "press Stop" in printed[-1]:
                time.sleep(2)  # so that the work is under way
                kernel.interrupt_kernel()

        options = {"output_hook": listen, "timeout": timeout, "stop_on_error": False}
        reply = client.execute_interactive(code, **options)["content"]
        return reply.get("ename") or "".join(printed)

    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_stop_ends_a_check_and_takes_back_its_verdict(run):
    right = """
from e2e_lib import Grader
grader = Grader("exercises")

def best_weight(mu, w_prev, kappa, gamma, sigma):
    risk = gamma * sigma**2
    return (mu + 2 * kappa * w_prev) / (risk + 2 * kappa), mu / risk, w_prev

grader.check("22.1", best_weight)
"""
    endless = """
def best_weight(mu, w_prev, kappa, gamma, sigma):
    print("press Stop", flush=True)
    while True:
        pass

grader.check("22.1", best_weight)
"""
    assert run(right).startswith("Correct")
    assert run(endless, timeout=60) == "KeyboardInterrupt"
    assert run("grader.summary()").startswith("0 of")


def test_stop_ends_a_fit_and_the_next_one_works(run):
    start = """
from e2e_lib import fit_covariance, load_etfs
returns = load_etfs().iloc[-120:, :3]
quick = dict(model="cholesky_walk", chains=2, tune=20, require_convergence=False, progress=False)
"""
    short = "fit_covariance(returns, draws=20, **quick); print('fitted')"
    endless = """
print("press Stop", flush=True)
result = fit_covariance(returns, draws=100_000, **quick)
"""
    assert "fitted" in run(start + short)  # compiles
    assert run(endless, timeout=60) == "KeyboardInterrupt"
    assert run("result") == "NameError"  # no short trace passes for a whole one
    assert "fitted" in run(short)
