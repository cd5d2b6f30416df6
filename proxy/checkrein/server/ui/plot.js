// Tokens per call, as stacked bars. The bars stretch to the width at hand; the labels are HTML, and so do not.

import { element, shape } from "./dom.js";
import { compact, count, plural } from "./format.js";

const MOST_BARS = 120;
const FEWEST_SLOTS = 20;
const KINDS = { cached: "cached input", input: "input", output: "output" };

const total = (call) => call.cached + call.input + call.output;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

/** Where calls share a bar, it shows the largest: a mean would hide the spike that one is looking for. */
function bars(calls, size) {
  return Array.from({ length: Math.ceil(calls.length / size) }, (_, index) => {
    const group = calls.slice(index * size, (index + 1) * size);
    const largest = group.reduce((best, call) => (total(call) > total(best) ? call : best));
    return { ...largest, number: index * size + group.indexOf(largest) + 1, edited: group.some((call) => call.edited) };
  });
}

function bar(call, slot, top) {
  const figures = Object.entries(KINDS).map(([kind, label]) => `${count(call[kind])} ${label}`);
  const block = (kind, y, height) => shape("rect", { class: kind, x: slot + 0.12, width: 0.76, y, height });
  let y = 100;
  const blocks = Object.keys(KINDS).map((kind) => {
    const height = (100 * Math.max(call[kind], 0)) / top;
    return block(kind, (y -= height), height);
  });
  return shape(
    "g",
    { class: call.estimated ? "bar estimated" : "bar" },
    shape("title", {}, `Call ${count(call.number)}: ${figures.join(", ")}${call.estimated ? " (estimated)" : ""}`),
    blocks,
    call.edited && block("edited", 102, 2),
  );
}

export function plot(calls) {
  if (!calls.length) return element("p", { class: "quiet" }, "No call has been charged yet.");
  const size = Math.ceil(calls.length / MOST_BARS);
  const shown = bars(calls, size);
  const largest = Math.max(...shown.map(total));
  const top = roundUp(largest);
  const slots = Math.max(shown.length, FEWEST_SLOTS);
  const description = `${plural(calls.length, "call")}, the largest ${plural(largest, "token")}`;
  const key = (kind, label) => element("span", {}, element("i", { class: kind }), label);
  return [
    element(
      "div",
      { class: "plot" },
      element(
        "div",
        { class: "axis", "aria-hidden": true },
        [top, top / 2, 0].map((n) => element("span", {}, compact(n))),
      ),
      shape(
        "svg",
        { viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", role: "img", "aria-label": description },
        [0, 50, 100].map((y) => shape("line", { x1: 0, x2: slots, y1: y, y2: y })),
        shown.map((call, slot) => bar(call, slot, top)),
      ),
    ),
    element(
      "p",
      { class: "legend quiet small" },
      Object.entries(KINDS).map(([kind, label]) => key(kind, label)),
      shown.some((call) => call.edited) && key("edited", "after an edit"),
      shown.some((call) => call.estimated) && key("input estimated", "estimated"),
      element("span", { class: "extent" }, description, size > 1 && `; a bar is the largest of ${size}`),
    ),
  ];
}
