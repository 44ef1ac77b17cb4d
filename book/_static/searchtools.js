// Takes the place of Sphinx's script of this name. The theme calls performSearch, and
// searchindex.js, which site/search.py writes, calls setIndex.
"use strict";

const Search = {
  pages: {},

  setIndex(pages) {
    Search.pages = pages;
  },

  // One pattern a word. It matches from the start of a word, in any ending and with any dash.
  patterns(query) {
    const words = query.toLowerCase().replace(/["“”]/g, " ").split(/\s+/).filter(Boolean);
    return words.map((word) => {
      const stem = /^[a-z]+$/.test(word) ? new Stemmer().stemWord(word) : word;
      const literal = (word.startsWith(stem) && stem.length > 3 ? stem : word)
        .replace(/[.*+?^${}()|[\]\\]/g, "\\$&")
        .replace(/[-–−]/g, "[-–−]")
        .replace(/['’]/g, "['’]");
      const ending = /\d$/.test(word) ? "(?!\\d)" : "\\p{L}*";
      return `(?<![\\p{L}\\d])${literal}${ending}`;
    });
  },

  // The pages with a passage that has every word. A heading or the exact phrase counts most.
  find(patterns) {
    const words = patterns.map((pattern) => new RegExp(pattern, "iu"));
    const phrase = new RegExp(patterns.join("[\\s-]+"), "giu");
    const results = Object.entries(Search.pages).map(([page, passages]) => {
      const hits = passages
        .filter(([, heading, text]) => words.every((word) => word.test(`${heading} ${text}`)))
        .map(([anchor, heading, text]) => {
          const isSolution = anchor.startsWith("solution-");
          const inText = Math.min(text.match(phrase)?.length ?? 0, 5);
          const score = isSolution ? 0 : 1 + inText + 20 * (heading.search(phrase) >= 0);
          const at = [text.search(phrase), text.search(words[0]), 0].find((index) => index >= 0);
          // An excerpt would give a solution away.
          return { anchor, heading, score, excerpt: isSolution ? "" : Search.excerpt(text, at) };
        })
        .sort((a, b) => b.score - a.score);
      return { page, title: passages[0][1], hits };
    });
    return results.filter(({ hits }) => hits.length).sort((a, b) => b.hits[0].score - a.hits[0].score);
  },

  excerpt(text, at) {
    const start = at > 80 ? text.indexOf(" ", at - 80) + 1 : 0;
    const end = text.indexOf(" ", at + 140);
    return (start ? "… " : "") + (end < 0 ? text.slice(start) : `${text.slice(start, end)} …`);
  },

  performSearch(query) {
    const box = document.getElementById("search-results");
    const add = (parent, tag, properties) =>
      parent.appendChild(Object.assign(document.createElement(tag), properties));
    const patterns = Search.patterns(query);
    box.replaceChildren();
    if (!patterns.length) return;
    const results = Search.find(patterns);
    const count = results.length === 1 ? "1 page matches" : `${results.length} pages match`;
    add(box, "p", { className: "search-summary", role: "status", textContent: `${count}.` });
    const list = add(box, "ul", { className: "search" });
    const root = document.documentElement.dataset.content_root;
    for (const { page, title, hits } of results) {
      const item = add(list, "li");
      for (const { anchor, heading, excerpt } of hits.slice(0, 3)) {
        add(item, "a", {
          href: `${root}${page}.html?mark=${encodeURIComponent(query)}#${anchor}`,
          textContent: heading === title ? title : `${title} › ${heading}`,
        });
        Search.mark(add(item, "p", { className: "context", textContent: excerpt }), patterns);
      }
    }
  },

  mark(element, patterns) {
    const anyWord = new RegExp(`(${patterns.join("|")})`, "iu");
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const texts = [];
    while (walker.nextNode()) texts.push(walker.currentNode);
    for (const text of texts) {
      if (!anyWord.test(text.data)) continue;
      if (text.parentElement.closest(".math, svg, script, style, textarea")) continue;
      const marked = (textContent) =>
        Object.assign(document.createElement("span"), { className: "highlighted", textContent });
      text.replaceWith(...text.data.split(anyWord).map((part, i) => (i % 2 ? marked(part) : part)));
    }
  },
};

document.addEventListener("DOMContentLoaded", () => {
  const address = new URLSearchParams(location.search);
  const words = Search.patterns(address.get("mark") ?? "");
  if (words.length) Search.mark(document.querySelector("article"), words);
  if (address.get("q") && document.getElementById("search-results")) {
    document.querySelectorAll("input[name=q]").forEach((field) => (field.value = address.get("q")));
    Search.performSearch(address.get("q"));
  }
});
