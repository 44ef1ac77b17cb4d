"""The book's look: one style, one colour for each method, and sliders."""

import base64
import html
import io
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
_BLUE, _VERMILION, _GREEN, _ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
_PURPLE, _SKY, _GREY, _INK = "#CC79A7", "#56B4E9", "#8C8C8C", "#222222"
_WINE, _INDIGO = "#882255", "#332288"

COLOURS = {
    "Least squares, all names": _ORANGE,
    "Least squares, tradeable names": _BLUE,
    "Weighted least squares": _SKY,
    "Tailored least squares": _GREEN,
    "Soft-thresholding": _WINE,
    "Markowitz fit": _INDIGO,
    "Decision-focused": _VERMILION,
    "Parametric policy": _PURPLE,
    "Neural forecast": _WINE,
    "True coefficients": _INK,
    "Equal weights": _GREY,
    "Minimum variance": _INDIGO,
    "Learned risk": _GREEN,
    "Sample covariance": _ORANGE,
    "Ledoit-Wolf": _GREEN,
    "EWMA": _PURPLE,
    "QIS": _SKY,
    "Scaled QIS": _INDIGO,
    "The talk's model": _BLUE,
    "Bayesian filter": _VERMILION,
    "Squared error": _ORANGE,
    "Likelihood": _BLUE,
    "Decision": _WINE,
    "Both": _PURPLE,
    "Data": _INK,
    "Prior": _GREY,
    "Posterior": _BLUE,
    "Guide": _GREY,
}


def use_style() -> None:
    """Switch matplotlib to the book's style.

    Examples
    --------
    >>> with plt.rc_context():
    ...     use_style()
    ...     plt.rcParams["axes.spines.top"]
    False
    """
    palette = [_BLUE, _VERMILION, _GREEN, _ORANGE, _PURPLE, _SKY, _GREY, _INK]
    plt.rc("figure", figsize=(7, 3.6), dpi=120, facecolor="white")
    plt.rc("figure.constrained_layout", use=True)
    plt.rc("font", size=10)
    plt.rc("axes", prop_cycle=plt.cycler(color=palette), grid=True, axisbelow=True, titlesize=10.5)
    plt.rc("axes.spines", top=False, right=False)
    plt.rc("grid", color="#E8E8E8", linewidth=0.7)
    plt.rc("legend", frameon=False, fontsize=9)
    plt.rc("lines", linewidth=1.7)
    plt.rc("image", cmap="cividis")


def posterior_band(
    ax: plt.Axes, x: Any, draws: Any, colour: str = _BLUE, label: str = "Posterior"
) -> np.ndarray:
    """Draw the median and 90% band of `draws`, whose last axis runs along `x`; return all three.

    Examples
    --------
    >>> draws = np.linspace(0, 1, 101)[:, None] * [1, 2]
    >>> posterior_band(Figure().subplots(), [0, 1], draws).round(2).tolist()
    [[0.05, 0.1], [0.5, 1.0], [0.95, 1.9]]
    """
    low, median, high = np.quantile(np.asarray(draws).reshape(-1, len(x)), [0.05, 0.5, 0.95], 0)
    ax.fill_between(x, low, high, color=colour, alpha=0.22, linewidth=0)
    ax.plot(x, median, color=colour, label=label)
    return np.array([low, median, high])


_SHOW_FRAME = (
    "const box = this.closest('.e2e-slider'), frames = box.querySelectorAll('img');"
    "frames.forEach((frame, i) => frame.style.display = i == this.value ? '' : 'none');"
    "const value = frames[this.value].dataset.value;"
    "box.querySelector('output').textContent = value; this.setAttribute('aria-valuetext', value)"
)


def slider(draw: Callable[[Any], Figure], values: Sequence[Any], *, label: str, alt: str) -> HTML:
    """Draw one figure for each value, and put them behind a slider that needs no kernel.

    Parameters
    ----------
    draw : callable
        From a value to a figure. Fix the axes' limits, so that only the data move.
    values : sequence
        The slider's stops, at most 100. It starts at the middle one.
    label, alt : str
        The slider's name, and what the figure shows for a reader who cannot see it.

    Examples
    --------
    >>> def draw(slope):
    ...     figure, axes = plt.subplots()
    ...     axes.axline((0, 0), slope=slope)
    ...     return figure
    >>> slider(draw, [0.5, 1, 2], label="Slope", alt="A line").data.count("<img")
    3
    """
    if not 1 <= len(values) <= 100:
        raise ValueError(f"a slider takes 1 to 100 values, not {len(values)}")
    texts = [html.escape(f"{v:.4g}" if isinstance(v, float) else str(v)) for v in values]
    label, alt, start = html.escape(label), html.escape(alt), len(values) // 2
    frames = []
    for position, (value, text) in enumerate(zip(values, texts, strict=True)):
        figure, image = draw(value), io.BytesIO()
        figure.savefig(image, format="png", dpi=110)
        plt.close(figure)
        frames.append(
            f'<img src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"'
            f' alt="{alt} ({label}: {text})" data-value="{text}"'
            f' style="max-width:100%{"" if position == start else ";display:none"}">'
        )
    return HTML(
        '<div class="e2e-slider tex2jax_ignore mathjax_ignore">'
        f'<label style="display:flex;flex-wrap:wrap;gap:0 1em;align-items:center">{label}'
        f'<input type="range" min="0" max="{len(values) - 1}" value="{start}" autocomplete="off"'
        f' aria-valuetext="{texts[start]}" oninput="{html.escape(_SHOW_FRAME)}"'
        # The arrow keys are the slider's: JupyterLab would use them to change cell.
        ' data-lm-suppress-shortcuts="true" onkeydown="event.stopPropagation()">'
        f"<output>{texts[start]}</output></label>{''.join(frames)}</div>"
    )


def plot_intervals(axes: Axes, table: Any, colours: Sequence[Any] | None = None) -> None:
    """Draw each row of `table` (estimate, low, high) as a dot on a line, against a line at zero."""
    axes.axvline(0, color=_GREY, linewidth=1, zorder=1)
    for row, (label, (estimate, low, high)) in enumerate(table.iloc[:, :3].iterrows()):
        colour = COLOURS.get(label, _INK) if colours is None else colours[row]
        axes.plot([low, high], [row, row], color=colour, linewidth=2.5)
        axes.plot(estimate, row, "o", color=colour)
    axes.set_yticks(range(len(table)), [str(label) for label in table.index], parse_math=False)
    axes.set_ylim(len(table) - 0.5, -0.5)
