// Fit each formula to its column, and say so wherever something still has to be scrolled.
"use strict";

{
  const SMALLEST = 0.78; // of a formula's size; smaller is hard to read
  const SCROLLERS = `div.math > mjx-container, span.math, pre, .pst-scrollable-table-container,
    a.image-reference, p:has(> img)`;
  const hidden = (box) => box.scrollWidth - box.clientWidth;

  // MathJax 3 never breaks a line. Group the atoms, so that the browser can: first at a wide
  // space, then before a relation, and last before a sum or product. `space` is TeX's class.
  const BREAKS = [
    (atom) => atom.previousElementSibling.matches("mjx-mstyle:has(> mjx-mspace), mjx-mspace")
      && parseFloat(atom.previousElementSibling.querySelector("mjx-mspace")?.style.width) >= 1,
    (atom) => atom.matches("mjx-mo[space='4']"),
    (atom) => atom.matches("mjx-mo[space='3']"),
    (atom) => atom.matches("[space='2']"),
  ];

  function allowBreaks(row, level = 0) {
    if (level === BREAKS.length || row.children.length < 2) return;
    const atoms = [...row.children];
    const starts = atoms.map((atom, i) => i === 0 || BREAKS[level](atom));
    if (starts.lastIndexOf(true) > 0) {
      row.classList.add("breakable");
      atoms.forEach((atom, i) => {
        if (starts[i]) row.append(document.createElement("mjx-piece"));
        row.lastElementChild.append(atom);
      });
      for (const piece of row.children) allowBreaks(piece, level + 1);
    } else allowBreaks(row, level + 1);
  }

  // All measuring comes before all changing, or the page would be laid out for each formula.
  function fit(within) {
    const formulas = [...within.querySelectorAll(".math mjx-math")];
    const box = (formula) => formula.closest("span.math") ?? formula.parentElement;
    const tooWide = () => formulas.filter((formula) => hidden(box(formula)) > 2);
    for (const formula of formulas) {
      formula.style.fontSize = "";
      box(formula).classList.remove("flowing");
    }
    for (const formula of tooWide()) {
      if (!formula.classList.contains("breakable")) allowBreaks(formula);
    }
    const scales = tooWide().map((f) => [f, (box(f).clientWidth - 2) / box(f).scrollWidth]);
    const whole = formulas.filter((f) => f.matches("span.math .breakable") && hidden(box(f)) <= 2);
    for (const [formula, scale] of scales) formula.style.fontSize = `${Math.max(scale, SMALLEST)}em`;
    for (const formula of whole) box(formula).classList.add("flowing");

    const overflows = [...within.querySelectorAll(SCROLLERS)].map((each) => [each, hidden(each) > 2]);
    for (const [scroller, more] of overflows) {
      if (more !== scroller.classList.contains("scrolls")) cue(scroller, more);
    }
  }

  function cue(scroller, more) {
    const block = scroller.closest("div.math, div.highlight") ?? scroller;
    scroller.classList.toggle("scrolls", more);
    if (!more) return block.previousElementSibling.remove();
    scroller.tabIndex = 0;
    const words = Object.assign(document.createElement("span"), { className: "scroll-cue" });
    words.setAttribute("aria-hidden", "true");
    block.before(words);
  }

  // A browser may end a line after any formula, and so begin the next with its comma.
  function keepPunctuation(within) {
    const short = [...within.querySelectorAll("span.math")].filter((f) => f.textContent.length < 16);
    for (const formula of short.map((each) => each.closest("a.symbol") ?? each)) {
      const after = formula.nextSibling;
      if (after?.nodeType !== Node.TEXT_NODE || !/^[.,;:?)’-]/.test(after.data)) continue;
      after.splitText(1);
      const whole = Object.assign(document.createElement("span"), { className: "unbroken" });
      formula.before(whole);
      whole.append(formula, after);
    }
  }
  document.addEventListener("DOMContentLoaded", () => keepPunctuation(document));

  genbounds.fit = fit;
  genbounds.fitted = new Promise((resolve) => addEventListener("load", resolve)).then(async () => {
    await window.MathJax?.startup?.promise;
    await document.fonts.ready;
    const article = document.querySelector("article.bd-article");
    if (!article) return;
    let width = article.clientWidth;
    fit(article);
    new ResizeObserver(() => {
      if (width === article.clientWidth) return;
      width = article.clientWidth;
      requestAnimationFrame(() => fit(article));
    }).observe(article);
    article.addEventListener("toggle", (event) => event.target.open && fit(event.target), true);
    // Formulas have changed the page's height since the browser went to the address's passage.
    const arrived = performance.getEntriesByType("navigation")[0]?.type === "navigate";
    if (arrived) document.querySelector(":target")?.scrollIntoView({ behavior: "instant" });
  });
}
