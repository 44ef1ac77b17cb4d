import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from e2e_lib import Grader
from e2e_lib.course.grader import Choice, Function, Goal, Number, Outcome, progress
from e2e_lib.course.grader.answers import as_array

DOUBLE = Function(
    cases=lambda: [(np.array([3.0, -4.0, 7.0]),), (np.array([1.0, 2.0]),)],
    expected=lambda x: x + x,
    mistakes={"A factor of 2 is lost.": lambda x: x},
)


def table(x, gamma, sigma):
    return x.cumsum(axis=0) / (1 + gamma * sigma**2) / gamma


def table_cases():
    rng = np.random.default_rng(0)
    return [(rng.uniform(1, 2, (n, n)), n + 1, 1 / n) for n in (4, 3, 5)]


TABLE = Function(table_cases, table)
PAIR = Function(DOUBLE.cases, lambda x: (x.sum(), 3 * x), parts=("total", "triple"))


def double_in_place(x):
    x *= 2
    return x


@pytest.fixture(autouse=True)
def fresh_kernel(monkeypatch):
    monkeypatch.setattr(progress, "_verdicts", {})


@pytest.mark.parametrize(
    "answer",
    [
        double_in_place,
        lambda x: list(2 * x),
        lambda x: tuple(2 * x),
        lambda x: pd.Series(2 * x),
        lambda x: 2 * torch.tensor(x, requires_grad=True),
        lambda x: list(2 * torch.tensor(x, requires_grad=True)),
    ],
)
def test_any_container_of_the_right_values_passes(answer):
    assert DOUBLE.judge(answer).status == "correct"


@pytest.mark.parametrize("ours", [tuple, list, np.array])
@pytest.mark.parametrize("theirs", [tuple, list, np.array, pd.DataFrame])
@pytest.mark.parametrize("parts", [(), ("top", "bottom")])
def test_rows_are_the_same_answer_however_either_side_holds_them(ours, theirs, parts):
    rows = [np.array([1.0, 2.0]), np.array([3.0, 4.0])]
    exercise = Number(lambda: ours(rows), parts=parts)
    assert exercise.judge(theirs(rows)).status == "correct"
    assert exercise.judge(theirs(rows[::-1])).status == "not yet"


@pytest.mark.parametrize(
    ("answer", "status", "feedback"),
    [
        (lambda x: ..., "not attempted", "Replace"),
        (lambda x: x * ..., "not attempted", "Replace"),
        (lambda x: x, "not yet", "A factor of 2 is lost."),
        (lambda x: [2, 4], "not yet", "1 of 2 inputs"),
        (lambda x: None, "not yet", "return"),
        (lambda x: 2 * x[:, None], "not yet", "shape (2, 1)"),
        (lambda x: x * np.nan, "not yet", "NaN"),
        (lambda x: "twice", "not yet", "numerical"),
        (lambda x: [1, [2, 3]], "not yet", "numerical"),
        (lambda x: [], "not yet", "shape (0,)"),
        (4, "not yet", "function itself"),
        (lambda x: x[5], "error", "IndexError"),
    ],
)
def test_feedback_names_what_is_wrong(answer, status, feedback):
    verdict = DOUBLE.judge(answer)
    assert verdict.status == status and feedback in verdict.feedback


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        (lambda *case: -table(*case), "sign is reversed"),
        (lambda *case: table(*case).T, "Rows and columns"),
        (lambda *case: 100 * table(*case), "percentage"),
        (lambda *case: table(*case) * 52**0.5, "annualised"),
        (lambda *case: table(*case) * 3.3, "constant factor"),
        (lambda *case: table(*case) + 0.3, "off by a constant"),
        (lambda *case: table(*case) ** 2, "the square of"),
        (lambda *case: np.roll(table(*case), 1, axis=0), "one row late"),
        (lambda *case: table(*case)[1:], "Count the rows"),
        (lambda *case: 1e3 * table(*case) ** 3 + 50, "many times too large"),
        (lambda *case: table(*case) + np.cos(9 * case[0]), "is furthest off, and too"),
        (lambda x, gamma, sigma: table(x, gamma, sigma) * gamma**2, "follows `gamma`"),
        (lambda x, gamma, sigma: table(x, gamma, sigma) / len(x), "mean for a sum"),
        (lambda x, gamma, sigma: table(x, gamma, sigma**0.5), "`sigma` seems to have too low"),
        (lambda x, gamma, sigma: table(x, sigma, gamma), "`gamma` and `sigma` seem to have"),
        (lambda x, gamma, sigma: table(x, gamma, sigma) + np.eye(len(x)), "Only the diagonal"),
        (lambda x, gamma, sigma: table(x, gamma, sigma) - np.eye(len(x))[:, :1], "rows, counting"),
    ],
)
def test_general_patterns_need_no_list_of_mistakes(answer, feedback):
    assert feedback in TABLE.judge(answer).feedback


def test_the_smallest_failing_input_is_shown_with_the_students_value_and_not_ours():
    feedback = DOUBLE.judge(lambda prices: prices**3 + 10).feedback
    assert "prices = [1, 2]" in feedback and "[11, 18]" in feedback
    assert "4" not in feedback


def test_a_lone_number_is_not_given_away():
    feedback = Number(lambda: 0.947).judge(0.3).feedback
    assert "too low" in feedback and not any(map(str.isdigit, feedback))


def test_no_pattern_is_read_into_numbers_that_may_fit_by_chance():
    loose = Number(lambda: 5.2, tolerance=0.05, steps="Average first.")
    assert loose.judge(6.2).feedback == "It is too high.\nAverage first."
    several = Number(lambda: (0.1, 1.0, 0.9), parts="abc")
    assert "factor of 2" not in several.judge((0.2, 1.52, 1.51)).feedback
    assert "factor of 2" in several.judge((0.2, 1.0, 0.9)).feedback


def test_an_autograd_function_is_told_its_own_argument_names():
    cases = [(torch.tensor([1.0, -2.0], dtype=torch.float64),)]
    exercise = Function(lambda: cases, lambda x: x.numpy() ** 3, gradients=[0])
    assert "the gradient in x = " in exercise.judge(cube_with(lambda x, g: x * g)).feedback


def test_looking_for_a_misused_argument_ends_and_is_silent(capsys):
    def loops_on_other_inputs(rate):
        print("called")
        total = 0
        while total < 1:
            total += rate
        return total

    exercise = Function(lambda: [(0.3,), (0.7,)], lambda rate: rate**3)
    assert exercise.judge(loops_on_other_inputs).status == "not yet"
    assert capsys.readouterr().out == 2 * "called\n"


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        (lambda x: (x.sum(), ...), "Right: total. Still blank: triple."),
        (lambda x: [x.sum(), -3 * x], "Right: total. Wrong: triple.\nAbout triple: The sign"),
        (lambda x: (3 * x, x.sum()), "It holds what belongs in triple"),
        (lambda x: x.sum(), "should have 2 parts (total; triple), not 1"),
    ],
)
def test_parts_are_judged_by_name(answer, feedback):
    verdict = PAIR.judge(answer)
    assert verdict.status == "not yet" and feedback in verdict.feedback


def test_an_exception_shows_the_students_line_and_input_and_none_of_our_lines():
    feedback = DOUBLE.judge(lambda x: 1 / 0).feedback
    assert "Your code" in feedback and "1 / 0" in feedback and "x = [1, 2]" in feedback
    assert "kinds.py" not in feedback


def cube_with(backward):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, incoming):
            return backward(*ctx.saved_tensors, incoming)

    return Cube


@pytest.mark.parametrize(
    ("answer", "status", "feedback"),
    [
        (lambda x: x * x * x, "correct", ""),
        (lambda x: list(x**3), "correct", ""),
        (cube_with(lambda x, g: 3 * x**2 * g), "correct", ""),
        (cube_with(lambda x, g: -3 * x**2 * g).apply, "not yet", "sign is reversed"),
        (cube_with(lambda x, g: 3 * x**2), "not yet", "gradient that it receives"),
        (cube_with(lambda x, g: ...), "not yet", "Replace each"),
        (lambda x: x.detach().numpy() ** 3, "not yet", "No gradient flows"),
        (lambda x: torch.tensor((x**3).tolist(), dtype=x.dtype), "not yet", "No gradient flows"),
        (lambda x: x.numpy() ** 3, "error", "has no gradient"),
        (lambda x: x * x.detach() ** 2, "not yet", "not its gradient"),
    ],
)
def test_a_gradient_is_checked_as_well_as_the_value(answer, status, feedback):
    cases = [(torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64),)]
    verdict = Function(lambda: cases, lambda x: x.numpy() ** 3, gradients=[0]).judge(answer)
    assert verdict.status == status and feedback in verdict.feedback


def test_an_outcome_reports_the_first_goal_that_is_missed():
    outcome = Outcome(
        [
            Goal("the length", len, at_least=2, at_most=3, hint="Count.", missed_by=list),
            Goal("the total", sum, at_least=10, hint="Add more.", missed_by=lambda: [1, 2]),
        ]
    )
    assert outcome.judge(...).status == "not attempted"
    assert outcome.judge([4, 7]).status == "correct"
    assert outcome.judge(5).status == "error"
    assert outcome.judge([np.nan, 20]).status == "not yet"
    assert outcome.judge([1, 2]).feedback.splitlines() == [
        "Missed: the total is 3, and must be at least 10. Add more.",
        "Met: the length is 2.",
    ]


def test_an_outcome_of_the_wrong_form_is_not_called_an_exception():
    goal = Goal("the value", as_array, at_least=0, hint="", missed_by=lambda: -1)
    assert Outcome([goal]).judge(None) == ("not yet", "The answer is None. Is a `return` missing?")


@given(st.floats(-12, 12))
def test_the_tolerance_is_free_of_units(exponent):
    exercise = Number(expected=lambda scale: scale, tolerance=1e-3)
    scale = 10**exponent
    assert exercise.judge(1.0009 * scale, scale=scale).status == "correct"
    assert exercise.judge(1.0011 * scale, scale=scale).status == "not yet"


ANYTHING = st.recursive(
    st.floats() | st.integers() | st.sampled_from([None, ..., "a", True, {}, np.eye(3), len]),
    lambda items: st.lists(items, max_size=3) | st.tuples(items, items),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(ANYTHING, st.sampled_from([0.0, 2.0, [0.0, 0.0], [1.0, 0.0, 3.0], (1.0, np.eye(3))]))
@pytest.mark.filterwarnings("error")
def test_any_value_gets_a_verdict_without_a_warning(answer, right):
    number = Number(lambda: right, {"Hint.": lambda: 7.0})
    function = Function(lambda: [(1, np.ones(2)), (0, np.ones(1))], lambda *_: right)
    assert number.judge(answer).status == function.judge(lambda *_: answer).status


def test_a_choice_may_be_written_in_any_usual_way():
    choice = Choice("b", {"a": "Not so."})
    assert {choice.judge(text).status for text in ("b", "B", "(b)", " b. ")} == {"correct"}
    assert choice.judge(2).feedback == "Answer with one of 'a', 'b'."


def test_the_summary_follows_the_latest_answers_and_survives_a_new_grader(capsys):
    exercises = Grader("interview").exercises
    for answer, solved in ("c", 1), ("a", 0):
        Grader("interview").check("22.2", answer)
        Grader("interview").summary()
        output = capsys.readouterr().out
        assert f"{solved} of {len(exercises)} solved" in output and "After a restart" in output


def test_other_settings_have_other_verdicts():
    Grader("weekend_problem", first_seed=0).check("11", "c")
    assert not Grader("weekend_problem", first_seed=10).verdicts


def test_an_interrupted_check_loses_its_earlier_verdict():
    def stopped(W, R):
        raise KeyboardInterrupt

    grader = Grader("interview")
    grader.check("22.4", grader.exercises["22.4"].expected)
    with pytest.raises(KeyboardInterrupt):
        grader.check("22.4", stopped)
    assert grader.verdicts["22.4"].status == "interrupted"


def test_a_retired_key_is_still_checked(monkeypatch, capsys):
    grader = Grader("build")
    monkeypatch.setattr(grader._checks, "RETIRED", {"old": Choice("a", {})}, raising=False)
    grader.check("old", "a")
    assert capsys.readouterr().out == "Correct.\n" and "old" not in grader.exercises
