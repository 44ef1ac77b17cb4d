"""The diagram of forecast, risk model, optimiser and loss, with a part's place in it shaded."""

import base64
import re

from e2e_lib.course.location import ROOT
from e2e_lib.course.site import sources

_ARROWS = "Solid arrows make a decision. Dashed arrows carry the gradient that trains its inputs."
_PLACES = {
    "": "Each box is numbered with the part of the book that studies it.",
    "I": "Part I fits the forecast, and asks which loss to fit it by.",
    "II": "Part II works on the optimiser: its limits, its costs and its derivative.",
    "III": "Part III estimates the risk model.",
    "IV": "Part IV joins all four on real prices.",
}


def figure(part: str = "", *, as_image: bool = False) -> str:
    """The diagram and its caption, as HTML that may stand in Markdown.

    Inline, it takes the page's colours. Jupyter strips inline SVG, so it gets an image.
    """
    svg = (ROOT / "book/_static/pipeline.svg").read_text("utf-8").strip()
    classes = f"pipeline show-{part}" + (" on-white" if as_image else "")
    svg = svg.replace('class="pipeline"', f'class="{classes}"')
    caption = f"{_PLACES[part]} {_ARROWS}"
    if as_image:
        (alt,) = re.findall(r'aria-label="([^"]+)"', svg)
        data = base64.b64encode(svg.encode()).decode()
        return f"![{alt}](data:image/svg+xml;base64,{data})\n\n{caption}"
    return f'<figure class="diagram">\n{svg}\n<figcaption><p>{caption}</p></figcaption></figure>'


def with_diagram(opening: str, page: str, *, as_image: bool = False) -> str:
    """A page's opening text, with the diagram above its box if the page opens a part."""
    for caption, documents in sources.parts().items():
        part = caption.partition(".")[0]
        if documents[0] == f"notebooks/{page}" and part in _PLACES:
            text, fence, box = opening.partition("```{admonition}")
            return f"{text}\n\n{figure(part, as_image=as_image)}\n\n{fence}{box}"
    return opening
