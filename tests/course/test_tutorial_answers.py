"""An answer that the tutorial calls correct also works in its experiment."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from e2e_lib.course.site import sources

# Model-written variations on the worked solutions: (key, status, code).
ANSWERS = {
    "roll gives a list": (
        "roll",
        "correct",
        """
def roll(step, mu):
    w, W = 0, []
    for row in mu:
        w = step(row, w_prev=w)
        W.append(w)
    return W
""",
    ),
    "roll overwrites its input": (
        "roll",
        "correct",
        """
def roll(step, mu):
    for t in range(len(mu)):
        mu[t] = step(mu[t], mu[t - 1] if t else 0 * mu[0])
    return mu
""",
    ),
    "rule works in place, with other names": (
        "rule",
        "correct",
        """
def rule(m, w, k, g, s):
    w *= 2 * k
    w += m
    w /= g * s * s + 2 * k
    return w
""",
    ),
    "rule handles one axis only": (
        "rule",
        "error",
        """
def rule(mu, w_prev, kappa, gamma, sigma):
    w = np.zeros(len(mu))
    for i in range(len(mu)):
        w[i] = (mu[i] + 2 * kappa * w_prev[i]) / (gamma * sigma**2 + 2 * kappa)
    return w
""",
    ),
    "loss rebuilds a tensor": (
        "loss",
        "not yet",
        """
def window_loss(theta, Z, R, cost):
    W, nets = [0 * R[0], *(Z @ theta)], []
    for old, new, r in zip(W, W[1:], R):
        nets.append((new @ r - cost * (new - old).abs().sum()).item())
    nets = torch.tensor(nets, dtype=R.dtype)
    return -nets.mean() / nets.std()
""",
    ),
    "loss goes through NumPy": (
        "loss",
        "not yet",
        """
def window_loss(theta, Z, R, cost):
    W = (Z @ theta).detach().numpy()
    net = (W * R.numpy() - cost * abs(np.diff(W, axis=0, prepend=0))).sum(axis=1)
    return torch.tensor(-net.mean() / net.std(ddof=1))
""",
    ),
    "loss has an axis of length one": (
        "loss",
        "correct",
        """
def window_loss(theta, Z, R, cost):
    W = Z @ theta
    net = (W * R - cost * W.diff(dim=0, prepend=0 * R[:1]).abs()).sum(dim=1, keepdim=True)
    return -net.mean(dim=0) / net.std(dim=0)
""",
    ),
    "score gives a dictionary": (
        "score",
        "correct",
        """
def score(W, R, cost):
    gross, traded = (W * R).sum(axis=1), abs(np.diff(W, axis=0, prepend=0)).sum(axis=1)
    net, gross = (52**0.5 * r.mean() / r.std() for r in (gross - cost * traded, gross))
    return {"net": net, "gross": gross, "turnover": traded.mean()}
""",
    ),
    **{
        f"train returns {result}": (
            "train",
            "correct",
            f"""
def train(loss, windows, start, epochs, lr):
    theta = torch.from_numpy(start).requires_grad_()
    adam = torch.optim.Adam([theta], lr=lr)
    for _ in range(epochs):
        for window in windows:
            adam.zero_grad()
            loss(theta, *window).backward()
            adam.step()
    return {result}
""",
        )
        for result in ("theta", "theta.tolist()", "list(theta)")
    },
}


@pytest.fixture(scope="module")
def solved():
    """The solved tutorial's names, up to the cell that puts the pieces together."""
    namespace = {}
    with plt.rc_context():
        for cell in sources.code_cells(sources.parse(sources.source_text("tutorial"))):
            exec(cell.source, namespace)
            if "my_train" in namespace:
                return namespace
    pytest.fail("the tutorial defines no my_train")


@pytest.mark.parametrize(("key", "status", "code"), ANSWERS.values(), ids=ANSWERS)
def test_an_answer_is_refused_or_works_in_the_cells_that_use_it(
    solved, monkeypatch, key, status, code
):
    name = {"loss": "window_loss"}.get(key, key)
    monkeypatch.setitem(solved, name, None)  # so that the solution is put back afterwards
    exec(code, solved)
    assert solved["grader"].exercises[key].judge(solved[name]).status == status
    if status != "correct":
        return
    panel, start = solved["char_panel"](0, N=10, T=200), np.full(4, 1e-3)
    for policy in "mv", "ppp":
        fit = solved["my_train"](**panel, init=start, policy=policy)
        theirs = solved["train_decision"](**panel, init=start, policy=policy)
        assert fit == pytest.approx(theirs, abs=1e-7)
        net = solved["my_run"](fit, **panel, policy=policy)["net"]
        assert net == pytest.approx(solved["run"](fit, **panel, policy=policy)["net"])
