"""General ways in which wrong values relate to the right ones, whatever the exercise."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from e2e_lib.course.grader.answers import Floats, Trial

# Each remark, with the change that would undo the slip that it names.
_SLIPS: dict[str, Callable[[Floats], Floats]] = {
    "The sign is reversed.": np.negative,
    "Rows and columns have changed places.": np.transpose,
    "The order is reversed.": lambda x: np.atleast_1d(x)[::-1],
    "It is 100 times too large. Is it a percentage, where a fraction is wanted?": lambda x: x / 100,
    "It is 100 times too small. Is a percentage wanted?": lambda x: x * 100,
    "It is upside down: one over what is wanted.": np.reciprocal,
    "It is the square of what is wanted. A variance for a standard deviation?": np.sqrt,
    "It is the square root of what is wanted. A standard deviation for a variance?": np.square,
    "It is the complement of what is wanted: one minus it.": lambda x: 1 - x,
    "It is too large by exactly one. A ratio, where a change is wanted?": lambda x: x - 1,
    "It is too small by exactly one. A change, where a ratio is wanted?": lambda x: x + 1,
    "It is the logarithm of what is wanted.": np.exp,
    "It is the exponential of what is wanted.": np.log,
}
_FACTORS: dict[str, list[float]] = {
    "a factor of 2. Look for a half or a square that was differentiated": [2],
    "a factor of 4. Look for a 2 inside a square": [4],
    "a factor of √2. Look for a 2 under a root": [2**0.5],
    "a power of ten. Check the units": [10, 1e3, 1e4, 1e6],
    "the number of periods in a year, or its root. Check what is annualised, and how": [
        periods**power for periods in (12, 52, 252) for power in (0.5, 1)
    ],
}


def _shape(trial: Trial) -> str:
    found, wanted = trial.found.shape, trial.wanted.shape
    if trial.accepts(trial.found.T):
        cause = "Rows and columns have changed places."
    elif trial.found.squeeze().shape == trial.wanted.squeeze().shape:
        cause = "The two differ only by an axis of length one."
    elif len(found) != len(wanted):
        cause = "Check which axes you sum or average over, and how the arrays broadcast."
    elif found[1:] == wanted[1:] and abs(found[0] - wanted[0]) == 1:
        cause = "Count the rows at the start and at the end."
    else:
        cause = "Check what each axis counts."
    has, needs = (f"shape {shape}" if shape else "a single number" for shape in (found, wanted))
    return f"It gives {has}, where {needs} is wanted. {cause}"


def too_few(trials: list[Trial]) -> bool:
    """Whether there are so few numbers that they may fit a pattern by chance."""
    return sum(trial.wanted.size for trial in trials) < 3


def _slip(trials: list[Trial], _: Sequence[str]) -> Iterator[str]:
    for remark, undo in _SLIPS.items():
        if all(trial.accepts(undo(trial.found)) for trial in trials):
            yield remark
    for words, factors in _FACTORS.items():
        for size, power in ("large", -1), ("small", 1):
            if any(all(t.accepts(t.found * factor**power) for t in trials) for factor in factors):
                yield f"It is too {size} by {words}."


def _shift(trials: list[Trial], _: Sequence[str]) -> Iterator[str]:
    if all(trial.wanted.ndim and len(trial.wanted) > 2 for trial in trials):
        if all(t.fits(np.roll(t.found, -1, axis=0))[:-1].all() for t in trials):
            yield "Every value comes one row late."
        if all(t.fits(np.roll(t.found, 1, axis=0))[1:].all() for t in trials):
            yield "Every value comes one row early."
    if all(
        (abs(np.sort(t.found, None) - np.sort(t.wanted, None)) <= t.slack).all() for t in trials
    ):
        yield "The values are right, but they are in the wrong places."


def _suspects(trials: list[Trial], names: Sequence[str]) -> Iterator[tuple[str, Floats]]:
    """What a factor that changes from one input to the next might be made of."""
    for position, name in enumerate(names):
        values = [trial.case[position] for trial in trials]
        if all(isinstance(value, int | float) for value in values):
            yield f"follows `{name}`. Check where it enters, and to what power.", np.array(values)
        shapes = [getattr(value, "shape", ()) for value in values]
        for lengths in map(np.array, zip(*shapes, strict=False)):
            yield f"follows the size of `{name}`. A mean for a sum, or the reverse?", lengths
            yield "comes from dividing by n for n − 1, or the reverse.", lengths / (lengths - 1)


def _ratio(trial: Trial) -> float:
    return float(np.vdot(trial.found, trial.wanted) / np.vdot(trial.wanted, trial.wanted))


def _scale(trials: list[Trial], names: Sequence[str]) -> Iterator[str]:
    trials = [trial for trial in trials if trial.wanted.any() or not trial.right]

    def explained_by(factors: Floats) -> bool:
        return all(t.accepts(t.found / factor) for t, factor in zip(trials, factors, strict=True))

    # One number is always some multiple of another, and the multiple would be the answer.
    if too_few(trials):
        return
    if explained_by(np.full(len(trials), _ratio(trials[0]))):
        is_near = abs(_ratio(trials[0]) - 1) < 0.05
        cause = "Is a constant rounded?" if is_near else "Check each constant, and the units."
        yield f"It is right but for a constant factor. {cause}"
    for words, values in _suspects(trials, names):
        if any(explained_by(values**power) for power in (1.0, -1.0, 2.0, -2.0, 0.5, -0.5)):
            yield f"It is off by a factor that {words}"


def _offset(trials: list[Trial], _: Sequence[str]) -> Iterator[str]:
    gaps = [np.mean(trial.found - trial.wanted) for trial in trials]
    if too_few(trials):
        return
    if all(trial.accepts(trial.found - gaps[0]) for trial in trials):
        yield "It is off by a constant. A term is missing, or is there once too often."
    shifted = zip(trials, gaps, strict=True)
    if all(t.wanted.size > 1 and t.accepts(t.found - gap) for t, gap in shifted):
        yield "Every entry is off by the same amount. Check the term that they share."


def relation(trials: list[Trial], names: Sequence[str]) -> str:
    """The first pattern that accounts for every trial, or "". `names` are the arguments'."""
    for trial in trials:
        if trial.found.shape != trial.wanted.shape:
            return _shape(trial)
    if not all(np.isfinite(trial.found).all() for trial in trials):
        return (
            "It holds NaN or infinity. Look for a division by zero, an overflow, or the root "
            "or logarithm of a negative number."
        )
    if too_few(trials) and all(t.slack > 0.04 * abs(t.wanted).max() for t in trials):
        return ""  # under so loose a tolerance, almost any number fits some pattern
    with np.errstate(all="ignore"):
        patterns = _slip, _shift, _scale, _offset
        remark = next((each for pattern in patterns for each in pattern(trials, names)), "")
    return f"{remark} (That fits, but may be chance.)" if remark and too_few(trials) else remark


def _places(trial: Trial) -> str:
    wrong = ~trial.fits(trial.found)
    if wrong.ndim == 2 and len(wrong) == len(wrong.T) > 1:
        diagonal = np.eye(len(wrong), dtype=bool)
        if not wrong[diagonal].any():
            return "The diagonal is right."
        if not wrong[~diagonal].any():
            return "Only the diagonal is wrong."
    nouns = ["entries"] if wrong.ndim == 1 else ["rows", "columns"][: wrong.ndim]
    for axis, noun in enumerate(nouns):
        bad = np.unique(np.nonzero(wrong)[axis])
        if len(bad) < wrong.shape[axis]:
            listed = ", ".join(map(str, bad[:6])) + ", …" * (len(bad) > 6)
            return f"Wrong {noun}, counting from 0: {listed}. The rest are right."
    return ""


def _direction(misses: list[Trial]) -> str:
    errors = np.concatenate([(t.found - t.wanted)[~t.fits(t.found)] for t in misses])
    if (errors > 0).all() or (errors < 0).all():
        subject = "Where it is wrong, it" if misses[0].wanted.ndim else "It"
        return f"{subject} is too {'high' if errors[0] > 0 else 'low'}."
    error = misses[0].found - misses[0].wanted
    worst = np.unravel_index(abs(error).argmax(), error.shape)
    subject = f"entry {list(map(int, worst))} is furthest off, and" if worst else "it is"
    where = "On the smallest input that fails, " * bool(misses[0].case)
    return f"{where}{subject} too {'high' if error[worst] > 0 else 'low'}.".capitalize()


def _size(misses: list[Trial]) -> str:
    if all(abs(t.found - t.wanted).max() < 0.05 * abs(t.wanted).max() for t in misses):
        return "It is within 5%: look for rounding, an approximation or a small term."
    ratios = np.array([abs(t.found).max() / abs(t.wanted).max() for t in misses])
    for size, is_far in ("large", ratios > 5), ("small", ratios < 0.2):
        if is_far.all():
            return f"It is many times too {size} in size: check the units, and what you divide by."
    return ""


def whereabouts(trials: list[Trial]) -> str:
    """Where, which way and roughly how far the values err, when no pattern explains them."""
    misses = [trial for trial in trials if not trial.right]
    with np.errstate(all="ignore"):
        if all(t.wanted.size > 1 and t.accepts(t.found / _ratio(t)) for t in misses):
            return "The proportions are right and the scale is not. Check the common factor."
        return " ".join(filter(None, [_places(misses[0]), _direction(misses), _size(misses)]))
