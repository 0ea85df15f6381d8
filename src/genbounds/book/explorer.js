// Draws the frame that the sliders pick. explorer.py computes every number.
if (!customElements.get("genbounds-explore")) {
  const GAP = 65535;
  const DASHES = { dashed: "6 4", "marked dashed": "6 4", dotted: "1 4", dashdot: "8 4 1 4" };
  const RADII = { marked: 3, "marked dashed": 3, points: 3.5, cloud: 1.3 };
  const STYLE = `
    :host { display: block; font: 13px/1.4 system-ui, sans-serif; color: inherit }
    :host([hidden]) { display: none }
    slot, .panels svg { display: block }
    @media screen { slot { display: none } }
    @media print { .live { display: none } }
    .panels { display: flex; flex-wrap: wrap; justify-content: center }
    label { display: grid; grid-template-columns: minmax(0, 2fr) minmax(7em, 3fr) 4.5em; gap: 0.6em;
            align-items: center; min-height: 36px; padding: 2px 0; line-height: 1.15 }
    label + label { border-top: 1px solid #8884 }
    input { width: 100%; height: 32px; margin: 0; accent-color: #0173b2; touch-action: pan-y }
    button { float: right; margin-left: 0.6em; padding: 0.3em 0.6em; font: inherit; color: inherit;
             background: none; border: 1px solid #8888; border-radius: 0.3em; cursor: pointer }
    .legend { display: flex; flex-wrap: wrap; gap: 0 1.2em; justify-content: center }
    .legend svg { vertical-align: middle; margin-right: 0.3em }
    .readout { min-height: 2.8em; margin: 0.4em 0 }
    .panel { box-sizing: border-box; padding: 6px 14px 4px 70px; font-size: 12px; line-height: 1.15; text-align: center }
    .box { position: relative; margin: 6px 0 24px; outline: 1px solid #8888 }
    .box span { position: absolute; white-space: nowrap }
    .box .x { top: calc(100% + 7px); translate: -50% }
    .box .y { right: calc(100% + 5px); translate: 0 50% }
    .box .upright { top: -16px; bottom: -16px; white-space: normal; writing-mode: vertical-rl;
                    text-orientation: sideways; rotate: 180deg }
    sub, sup { font-size: 10px; line-height: 0 }`;

  const add = (parent, tag, attributes = {}, text = "") => {
    const drawn = tag === "svg" || parent instanceof SVGElement;
    const space = drawn ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
    const node = parent.appendChild(document.createElementNS(space, tag));
    for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
    node.textContent = text;
    return node;
  };

  const unpack = (text) => {
    const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const codes = new Uint16Array(bytes.buffer);
    return Array.from(codes, (code) => (code === GAP ? NaN : (3 * code) / (GAP - 1) - 1));
  };

  const drawMark = (parent, [label, style, colour], points) => {
    let line = "";
    let dots = "";
    points.forEach(([x, y], k) => {
      if (Number.isNaN(x + y)) return;
      const joined = k > 0 && !Number.isNaN(points[k - 1][0] + points[k - 1][1]);
      line += `${joined ? "L" : "M"}${x.toFixed(2)},${y.toFixed(2)}`;
      dots += `M${x.toFixed(2)},${y.toFixed(2)}h0`;
    });
    const pen = { fill: "none", stroke: colour, "stroke-linecap": "round", "data-label": label };
    if (style === "fill") {
      add(parent, "path", { d: line, fill: colour, opacity: label ? 0.7 : 0.22, "data-label": label });
    } else if (style !== "points" && style !== "cloud") {
      const width = colour === "currentColor" ? 1.2 : 2;
      add(parent, "path", { ...pen, d: line, "stroke-width": width, "stroke-dasharray": DASHES[style] ?? "" });
    }
    if (RADII[style]) add(parent, "path", { ...pen, d: dots, "stroke-width": 2 * RADII[style] });
  };

  const widest = ({ ticks }) => 7 * Math.max(1, ...ticks.map(([, text]) => text.replace(/<.*?>/g, "").length));

  // Words are HTML, from explorer.py, so that a long label wraps.
  const drawPanel = (parent, axes, marks, data, room, tall) => {
    const height = axes.aspect ? Math.min(tall + 40, (room - 84) * axes.aspect) : tall;
    const width = axes.aspect ? height / axes.aspect : room - 84;
    const panel = add(parent, "div", { class: "panel", style: `width: ${width + 84}px` });
    add(panel, "b").innerHTML = axes.title;
    const box = add(panel, "div", { class: "box" });
    add(panel, "div").innerHTML = axes.x.label;
    add(box, "span", { class: "upright", style: `right: ${width + widest(axes.y) + 14}px` }).innerHTML = axes.y.label;
    const plot = add(box, "svg", { class: "plot", width, height });
    const grid = { stroke: "currentColor", opacity: 0.15 };
    let free = 0; // where there is room for the next number
    for (const [at, text] of axes.x.ticks) {
      if (at * width < free) continue;
      free = at * width + widest(axes.x) + 4;
      add(plot, "path", { ...grid, d: `M${at * width},0v${height}` });
      add(box, "span", { class: "x", style: `left: ${at * width}px` }).innerHTML = text;
    }
    for (const [at, text] of axes.y.ticks) {
      add(plot, "path", { ...grid, d: `M0,${(1 - at) * height}h${width}` });
      add(box, "span", { class: "y", style: `bottom: ${at * height}px` }).innerHTML = text;
    }
    for (const [series, xs, ys] of marks) {
      const y = unpack(data.arrays[ys]);
      const points = unpack(data.arrays[xs]).map((x, k) => [x * width, (1 - y[k]) * height]);
      drawMark(plot, data.series[series], points);
    }
  };

  const build = (host, { sliders, ...data }) => {
    const root = host.attachShadow({ mode: "open" });
    add(root, "style", {}, STYLE);
    add(root, "slot");
    const live = add(root, "div", { class: "live" });
    const controls = add(live, "div"); // with the result, so that a phone shows both
    const reset = add(live, "button", { type: "button", title: "Put the sliders back at their start" }, "Reset");
    const readout = add(live, "p", { class: "readout", "aria-live": "polite" });
    const panels = add(live, "div", { class: "panels", role: "img", "aria-label": host.dataset.alt });
    const legend = add(live, "div", { class: "legend" });
    reset.hidden = readout.hidden = !sliders.length;
    const inputs = sliders.map((slider) => {
      const row = add(controls, "label");
      add(row, "span", {}, slider.label);
      const input = add(row, "input", { type: "range", max: slider.stops.length - 1, value: slider.start });
      add(row, "span");
      return input;
    });
    const named = new Map(data.series.filter(([label]) => label).map((look) => [look[0], look]));
    for (const look of named.values()) {
      const entry = add(legend, "span");
      const line = RADII[look[1]] && !look[1].startsWith("marked") ? [[11, 6]] : [[3, 6], [20, 6]];
      const square = [[5, 1], [17, 1], [17, 11], [5, 11], [5, 1]];
      const outlined = ["shape", "area"].includes(look[1]);
      const sample = add(entry, "svg", { width: 23, height: 12 });
      if (outlined) drawMark(sample, ["", "fill", look[2]], square);
      drawMark(sample, look, outlined || look[1] === "fill" ? square : line);
      add(entry, "span").innerHTML = look[3];
    }

    const draw = () => {
      let index = 0;
      sliders.forEach(({ stops }, k) => {
        index = index * stops.length + inputs[k].valueAsNumber;
        inputs[k].nextSibling.textContent = inputs[k].ariaValueText = stops[inputs[k].valueAsNumber];
      });
      const [sentence, marks] = data.frames[index];
      const whole = host.clientWidth || 640;
      const abreast = whole >= 280 * marks.length ? marks.length : 1;
      const tall = abreast < marks.length ? 170 : Math.min(280, (0.7 * whole) / abreast);
      panels.replaceChildren();
      marks.forEach((own, k) => drawPanel(panels, data.axes[k], own, data, Math.floor(whole / abreast) - 1, tall));
      readout.textContent = sentence;
    };
    controls.addEventListener("input", draw);
    const move = (values) => {
      inputs.forEach((input, k) => (input.value = values[k]));
      draw();
    };
    reset.addEventListener("click", () => move(sliders.map(({ start }) => start)));
    // A finger that lands on a track moves the slider, even if it then goes on to scroll the page.
    let before = [];
    controls.addEventListener("pointerdown", () => (before = inputs.map(({ value }) => value)));
    controls.addEventListener("pointercancel", () => move(before));
    // JupyterLab and the theme both take the arrow keys for moving about.
    controls.addEventListener("keydown", (event) => event.stopPropagation());
    host.dataset.lmSuppressShortcuts = "true";
    let drawnAt = 0;
    new ResizeObserver(() => {
      if (host.clientWidth !== drawnAt) requestAnimationFrame(draw);
      drawnAt = host.clientWidth;
    }).observe(host);
    if (sliders.length || host.clientWidth) draw(); // a wide page never shows a chart's drawing
  };

  customElements.define("genbounds-explore", class extends HTMLElement {
    connectedCallback() {
      const start = () => {
        const data = this.querySelector("script");
        if (data && !this.shadowRoot) build(this, JSON.parse(data.textContent));
      };
      if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
      else start();
    }
  });
}
