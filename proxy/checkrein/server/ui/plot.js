// The cost or the tokens of each call of a session. A bar leads to its call in the timeline.

import { sessionAddress } from "./address.js";
import { chart, legend } from "./chart.js";
import { element } from "./dom.js";
import { compact, count, plural, usd } from "./format.js";

const MOST_BARS = 120;
const FEWEST_SLOTS = 20;
const KINDS = { cached: "cached input", input: "input", output: "output" };

const tokens = (call) => call.cached + call.input + call.output;
const largest = (calls, size) => calls.reduce((best, call) => (size(call) > size(best) ? call : best));

export function plot(id, calls, unit) {
  if (!calls.length) return element("p", { class: "quiet" }, "No call has been charged yet.");
  const inUsd = unit === "usd";
  const size = inUsd ? (call) => call.usd : tokens;
  const said = (call) => (inUsd ? usd(call.usd) : plural(tokens(call), "token"));
  const perBar = Math.ceil(calls.length / MOST_BARS);
  // Where calls share a bar, it shows the largest: a mean would hide the spike that one is looking for.
  const bars = Array.from({ length: Math.ceil(calls.length / perBar) }, (_, index) => {
    const group = calls.slice(index * perBar, (index + 1) * perBar);
    const call = largest(group, size);
    const figures = Object.entries(KINDS).map(([kind, label]) => `${count(call[kind])} ${label}`);
    return {
      blocks: inUsd ? [["input", call.usd]] : Object.keys(KINDS).map((kind) => [kind, call[kind]]),
      title: `Call ${count(call.number)}: ${usd(call.usd)}, ${figures.join(", ")}${call.estimated ? " (estimated)" : ""}`,
      href: sessionAddress(id, call.event),
      label: count(group[0].number),
      mark: group.some((each) => each.edited) && "edited",
      faint: call.estimated,
    };
  });
  const top = largest(calls, size);
  const superlative = inUsd ? "dearest" : "largest";
  return [
    chart(bars, {
      format: inUsd ? usd : compact,
      description: `${plural(calls.length, "call")}, the ${superlative} ${said(top)}`,
      fewestSlots: FEWEST_SLOTS,
      labelEvery: Math.ceil(Math.max(bars.length, FEWEST_SLOTS) / 7),
    }),
    legend([
      ...(inUsd ? [] : Object.entries(KINDS)),
      bars.some((bar) => bar.mark) && ["edited", "after an edit"],
      bars.some((bar) => bar.faint) && ["input estimated", "estimated"],
    ]),
    element(
      "p",
      { class: "quiet small" },
      `The ${superlative} is `,
      element("a", { href: sessionAddress(id, top.event) }, `call ${count(top.number)}`),
      `, at ${said(top)}.`,
      perBar > 1 && ` Each bar is the ${superlative} of ${perBar} calls.`,
    ),
  ];
}
