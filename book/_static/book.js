"use strict";

// Paper is white, so a page prints in the light theme.
{
  const page = document.documentElement.dataset;
  let onScreen = null;
  addEventListener("beforeprint", () => {
    onScreen ??= page.theme;
    page.theme = "light";
  });
  addEventListener("afterprint", () => {
    page.theme = onScreen ?? page.theme;
    onScreen = null;
  });
}

// A tap or Enter shows a figure at its full size, and another closes it.
document.addEventListener("DOMContentLoaded", () => {
  const viewer = Object.assign(document.createElement("dialog"), { className: "enlarged" });
  viewer.addEventListener("click", () => viewer.close());
  for (const image of document.querySelectorAll("article img:not(a img)")) {
    const enlarge = () => {
      const close = Object.assign(document.createElement("button"), { textContent: "Close" });
      viewer.replaceChildren(close, Object.assign(new Image(), { src: image.src, alt: image.alt }));
      document.body.appendChild(viewer).showModal();
    };
    image.tabIndex = 0;
    image.addEventListener("click", enlarge);
    image.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // or the same key would press Close
      enlarge();
    });
  }
});

// Typesetting moves everything below a formula, so a link's target is found again afterwards,
// unless the reader has begun to scroll.
{
  let moved = false;
  for (const event of ["wheel", "touchmove", "keydown", "pointerdown"]) {
    addEventListener(event, () => (moved = true), { once: true, passive: true });
  }
  addEventListener("load", async () => {
    await window.MathJax?.startup?.promise;
    if (!moved) document.querySelector(":target")?.scrollIntoView({ behavior: "instant" });
  });
}
