"""Recompute the Quant Book's table, and set it beside the printed one."""

from e2e_lib.course.experiment import KEYS, chapter_comparison, table_figures
from e2e_lib.course.stored import printed_figures

HEADINGS = {
    "net": "Net Sharpe",
    "sd": "s.d.",
    "gross": "Gross Sharpe",
    "turnover": "Turnover",
    "small_net": "Small sample",
}


def reproduce() -> bool:
    """Print Table 22.1 and the small-sample results, and return whether every figure matches."""
    found = table_figures(chapter_comparison())
    for label, net in chapter_comparison(small_sample=True).net.mean().items():
        found[f"chapter:{KEYS[label]}.small_net"] = net
    printed = printed_figures()
    wrong = [name for name, value in found.items() if not printed[name].matches(value)]

    def cell(name: str) -> str:
        return f"{found[name]:.2f} {'!=' if name in wrong else '|'} {printed[name].text}"

    def line(label: str, cells: list[str]) -> str:
        return label.ljust(max(map(len, KEYS))) + "".join(text.rjust(14) for text in cells)

    print("Table 22.1 and section 22.5, over five train-test pairs: computed | printed\n")
    print(line("", list(HEADINGS.values())))
    for label, key in KEYS.items():
        print(line(label, [cell(f"chapter:{key}.{column}") for column in HEADINGS]))
    print()
    for name in wrong:
        print(f"Mismatch in {name}: {printed[name].difference(found[name])}")
    print(f"{len(found) - len(wrong)} of {len(found)} figures match to the last printed digit.")
    return not wrong
