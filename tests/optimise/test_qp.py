import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib import load_etfs, qp_layer

KINDS = (
    "plain",
    "every name at a bound",
    "one feasible point",
    "repeated constraints",
    "all-zero constraints",
    "weakly active",
    "crowded vertex",
    "tiny specific variance",
    "nearly linear",
    "one name",
)


def planted(seed, kind="plain"):
    """A problem built backwards from its KKT conditions, and its known solution."""
    rng = np.random.default_rng(seed)
    n = 1 if kind == "one name" else int(rng.integers(3, 13))
    B = rng.normal(size=(n, 2))
    Q = B @ B.T + np.diag(rng.uniform(0.5, 2, n)) * (1e-7 if kind.startswith("tiny") else 1)
    w = rng.uniform(-1, 1, n)
    A = rng.normal(size=(rng.integers(0, min(n, 2) + 1), n))
    G = np.vstack([np.eye(n), -np.eye(n), rng.normal(size=(n, n)) if n > 1 else [[2.0]]])
    active = np.zeros(3 * n, bool)
    active[rng.choice(np.r_[:n, 2 * n : 3 * n], (n - len(A)) // 2, replace=False)] = True
    if kind == "every name at a bound":
        active[np.arange(n) + n * rng.integers(0, 2, n)] = True
    elif kind == "one feasible point":
        A, active[:n] = np.ones((1, n)), True
    elif kind in ("crowded vertex", "nearly linear", "one name"):
        active = rng.random(3 * n) < 0.7
        active[:n] |= kind == "nearly linear"
    elif kind == "repeated constraints":
        A = np.vstack([A, 3 * A, A.sum(axis=0)])
        G, active = np.vstack([G, 0.7 * G, A, -A]), np.r_[active, active, [True] * 2 * len(A)]
    elif kind == "all-zero constraints":
        A, G = np.vstack([np.zeros(n), A]), np.vstack([G, np.zeros((2, n))])
        active = np.r_[active, True, False]
    eta = active * rng.uniform(0.5, 2, len(G))
    if kind in ("weakly active", "crowded vertex"):
        eta *= rng.random(len(G)) < 0.4
    if kind == "nearly linear":
        Q = Q * 1e-10
    mu = Q @ w + A.T @ rng.normal(size=len(A)) + G.T @ eta
    return (Q, mu, A, A @ w, G, G @ w + ~active * rng.uniform(0.1, 1, len(G))), w


def tensors(problem, dtype=torch.float64):
    return [torch.tensor(x, dtype=dtype, requires_grad=True) for x in problem]


def clarabel(Q, mu, A, b, G, h):
    w = cp.Variable(len(mu))
    constraints = [G @ w <= h] + ([A @ w == b] if len(b) else [])
    problem = cp.Problem(cp.Minimize(cp.quad_form(w, Q) / 2 - mu @ w), constraints)
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    return w.value


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_clarabel(seed):
    (Q, mu, *constraints), _ = planted(seed)
    mu = mu + 3 * np.random.default_rng(seed).normal(size=len(mu))
    expected = clarabel(Q, mu, *constraints)
    np.testing.assert_allclose(qp_layer(Q, mu, *constraints), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_no_failure_in_1500_degenerate_problems(kind):
    for seed in range(170):
        problem, expected = planted(seed, kind)
        inputs, n = tensors(problem), len(expected)
        w = qp_layer(*inputs)
        w.sum().backward()
        w, h = w.detach().numpy(), problem[-1]
        assert np.abs(w - expected).max() < 1e-7, seed
        assert (w <= h[:n]).all() and (-w <= h[n : 2 * n]).all(), seed
        assert all(x.grad.isfinite().all() for x in inputs), seed


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.integers(-12, 12), st.integers(-9, 9))
def test_units_do_not_matter(seed, kind, objective, variables):
    (Q, mu, A, b, G, h), expected = planted(seed, kind)
    rng = np.random.default_rng(seed)
    s, unit = 10.0**objective, 10 ** (variables + rng.uniform(-3, 3, len(mu)))
    a, g = 10 ** rng.uniform(-8, 8, len(b)), 10 ** rng.uniform(-8, 8, len(h))
    Q, A, G = s * Q * np.outer(unit, unit), np.outer(a, unit) * A, np.outer(g, unit) * G
    w = qp_layer(Q, s * mu * unit, A, a * b, G, g * h)
    np.testing.assert_allclose(w.numpy() * unit, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("seed", range(6))
def test_every_gradient_matches_finite_differences(seed):
    Q, mu, A, b, G, h = tensors(planted(seed)[0])
    inputs = (Q, mu, A, b, G, h) if len(b) else (Q, mu, None, None, G, h)
    assert torch.autograd.gradcheck(qp_layer, inputs, atol=1e-6, rtol=0, fast_mode=seed > 0)


def test_repeating_constraints_leaves_the_gradient_alone():
    gradients = []
    for kind in ("plain", "repeated constraints", "all-zero constraints"):
        inputs = tensors(planted(5, kind)[0])
        qp_layer(*inputs)[0].backward()
        gradients.append(inputs[1].grad)
    assert gradients[0].abs().max() > 0.01
    torch.testing.assert_close(gradients[1], gradients[0])
    torch.testing.assert_close(gradients[2], gradients[0])


def test_leading_axes_broadcast_even_when_the_batch_is_as_large_as_n():
    rng = np.random.default_rng(0)
    Q, mu, h = np.eye(3) + 0.3, rng.normal(size=(3, 3)), rng.uniform(0.4, 0.6, (2, 1, 3))
    A, b, G = np.ones((1, 1, 3)), np.ones(1), np.eye(3)
    w = qp_layer(Q, mu, A, b, G, h)
    for i, j in np.ndindex(2, 3):
        np.testing.assert_allclose(w[i, j], clarabel(Q, mu[j], A[0], b, G, h[i, 0]), atol=1e-7)
    assert torch.autograd.gradcheck(qp_layer, tensors((Q, mu, A, b, G, h)), atol=1e-6, rtol=0)
    assert qp_layer(Q, mu[:0], A, b, G, h[0]).shape == (0, 3)


def test_without_constraints_it_solves_a_linear_system():
    (Q, mu, *_), _ = planted(0)
    np.testing.assert_allclose(qp_layer(Q, mu), np.linalg.solve(Q, mu))
    np.testing.assert_allclose(qp_layer(np.eye(2), [3, 3], G=np.eye(2), h=[1, np.inf]), [1, 3])


def test_a_single_row_and_a_single_number_are_broadcast():
    w = qp_layer(np.eye(3), [2, 0.3, 0.1], A=np.ones(3), b=1, G=np.eye(3), h=0.5)
    np.testing.assert_allclose(w, [0.5, 0.35, 0.15])


@pytest.mark.parametrize("single", [np.float32, lambda x: torch.tensor(x).float()])
def test_a_matrix_singular_but_for_float32_rounding_is_refused(single):
    returns = load_etfs().to_numpy()
    for start in range(0, 1500, 25):
        with pytest.raises(ValueError, match="no curvature"):
            qp_layer(single(np.cov(returns[start : start + 17].T)), np.ones(17))
    assert qp_layer(single(np.cov(returns[:250].T)), np.ones(17)).isfinite().all()


def test_float32_is_solved_in_float64():
    inputs = tensors(planted(1)[0], torch.float32)
    w = qp_layer(*inputs)
    w[0].backward()
    assert w.dtype == inputs[0].grad.dtype == torch.float32
    expected = clarabel(*(x.detach().double().numpy() for x in inputs))
    np.testing.assert_allclose(w.detach(), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.startswith("tiny")])
def test_float32_rounding_does_not_make_a_problem_infeasible(kind):
    for seed in range(25):
        problem, expected = planted(seed, kind)
        w = qp_layer(*tensors(problem, torch.float32))
        assert np.abs(w.detach().numpy() - expected).max() < 1e-4, seed


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.sampled_from([1e-6, 1.0]))
def test_infeasible_problems_are_refused(seed, kind, gap):
    (Q, mu, A, b, G, h), _ = planted(seed, kind)
    mix = np.random.default_rng(seed).random(len(h)) * (np.arange(len(h)) % 3 == 0)
    with pytest.raises(ValueError, match="infeasible"):
        qp_layer(Q, mu, A, b, np.vstack([G, -mix @ G]), np.r_[h, -mix @ h - gap])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mu": [[0, 0], [0, np.nan]]}, r"mu\[1, 1\] is nan"),
        ({"h": [-np.inf, 1]}, r"h\[0\] is -inf"),
        ({"h": [[1, 1], [0.4, 0.4]]}, r"problem\[1\] is infeasible.* A\[0\], G\[0\], G\[1\]"),
        ({"A": [[1, 1], [2, 2]], "b": [1, 3]}, r"infeasible.* A\[0\], A\[1\]"),
        ({"A": [[0, 0]], "b": [1e-20]}, r"infeasible.* A\[0\]"),
        ({"G": [[0, 0]], "h": [-1e-20]}, r"infeasible.* G\[0\]"),
        ({"Q": [np.eye(2), np.ones((2, 2))]}, r"Q\[1\] is singular.* no curvature"),
        ({"Q": [[1, 2], [2, 1]]}, "eigenvalue is -1"),
        ({"Q": np.diag([1, 0])}, r"zero for variable \[1\].* no curvature"),
        ({"b": None}, "A and b .* both or neither"),
        ({"b": [1, 1]}, r"b \(2,\), but they must end in"),
        ({"G": np.eye(3)}, r"G has shape \(3, 3\)"),
        ({"mu": np.ones((3, 2)), "h": np.ones((4, 2))}, "do not broadcast"),
        ({"mu": ["a", "b"]}, "mu must hold numbers"),
        ({"mu": pd.Series([0.0, 1.0])}, "mu has labels"),
        ({"mu": torch.zeros(2).expand(10**8, 2)}, "too many matrix entries"),
    ],
)
def test_errors_name_the_cause_and_the_batch_row(change, message):
    problem = {"Q": np.eye(2), "mu": [0, 0], "A": [[1, 1]], "b": [1], "G": np.eye(2), "h": [1, 1]}
    with pytest.raises(ValueError, match=message):
        qp_layer(**problem | change)


def test_second_derivatives_are_an_error_even_for_a_linear_loss():
    inputs = tensors(planted(0)[0])
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(qp_layer(*inputs).sum(), inputs[0], create_graph=True)


def test_changing_tensors_afterwards_does_not_corrupt_the_gradient():
    clean, changed = tensors(planted(0)[0]), tensors(planted(0)[0])
    qp_layer(*clean)[0].backward()
    w = qp_layer(*changed)
    with torch.no_grad():
        for x in changed:
            x.zero_()
    w.add_(1)[0].backward()
    for one, other in zip(clean, changed, strict=True):
        torch.testing.assert_close(one.grad, other.grad)


def test_the_layout_in_memory_does_not_matter():
    for seed in range(10):
        (Q, mu, A, b, G, h), expected = planted(seed)
        problem = Q, np.tile(mu, (4, 1)), A, b, np.tile(G, (4, 1, 1)), h
        w = qp_layer(*map(np.asfortranarray, problem))
        np.testing.assert_allclose(w, np.tile(expected, (4, 1)), atol=1e-7, rtol=0)


@pytest.mark.parametrize("form", [np.array, torch.tensor])
def test_complex_numbers_are_refused(form):
    with pytest.raises(ValueError, match="mu must be real"):
        qp_layer(np.eye(2), form([1 + 1j, 0]))
