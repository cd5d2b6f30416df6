// Stacked bars. They stretch to the width at hand; the labels are HTML, and so do not.

import { element, shape } from "./dom.js";

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value * (1 - 1e-9));
}

const total = ({ blocks }) => blocks.reduce((sum, [, value]) => sum + Math.max(value, 0), 0);

function drawBar({ blocks, title, href, mark, faint }, slot, top) {
  const block = (kind, y, height) => shape("rect", { class: kind, x: slot + 0.14, width: 0.72, y, height });
  let y = 100;
  return shape(
    "a",
    { class: faint ? "bar estimated" : "bar", href, tabindex: -1 },
    shape("title", {}, title),
    shape("rect", { class: "column", x: slot, width: 1, y: 0, height: 100 }),
    blocks.map(([kind, value]) => {
      const height = (100 * Math.max(value, 0)) / top;
      return block(kind, (y -= height), height);
    }),
    mark && block(mark, 102, 2),
  );
}

/** A bar is {blocks: [[class, value]], title, href, label, mark, faint}. Every `labelEvery`th label is shown. */
export function chart(bars, { format, description, fewestSlots = 1, labelEvery = 1 }) {
  const top = roundUp(Math.max(...bars.map(total)) || 1);
  const slots = Math.max(bars.length, fewestSlots);
  const labels = Array.from({ length: slots }, (_, slot) => slot % labelEvery === 0 && bars[slot]?.label);
  return element(
    "div",
    { class: "plot" },
    element(
      "div",
      { class: "axis", "aria-hidden": true },
      [top, top / 2, 0].map((value) => element("span", {}, format(value))),
    ),
    shape(
      "svg",
      { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", role: "img", "aria-label": description },
      [0, 50, 100].map((y) => shape("line", { x1: 0, x2: slots, y1: y, y2: y })),
      bars.map((bar, slot) => drawBar(bar, slot, top)),
    ),
    element(
      "div",
      { class: "labels", "aria-hidden": true },
      labels.map((label) => element("span", {}, label)),
    ),
  );
}

export const swatch = (kind) => element("i", { class: `swatch ${kind}` });

export const legend = (entries) =>
  element(
    "p",
    { class: "legend quiet small" },
    entries.filter(Boolean).map(([kind, label]) => element("span", {}, swatch(kind), label)),
  );

/** A thin bar for a share of a whole. */
export function shareBar(share, kind = "input") {
  const filled = element("span", { class: kind });
  filled.style.width = `${(100 * Math.min(Math.max(share || 0, 0), 1)).toFixed(1)}%`;
  return element("div", { class: "meter", "aria-hidden": true }, filled);
}
