// Where a session's tokens went, and the calls that missed the prompt cache.

import { sessionAddress } from "./address.js";
import { shareBar } from "./chart.js";
import { element, quiet, table } from "./dom.js";
import { count, plural, usd, words } from "./format.js";

const MOST_MISSES = 20;
const PARTS = new Map([
  ["system", "System prompt"],
  ["tools", "Tool definitions"],
  ["user", "User messages"],
  ["assistant", "The model's earlier replies"],
  ["tool_result", "Tool results"],
  ["output", "Output"],
]);

export function partList({ parts, unused_tools: unused, unsplit_calls: unsplit, cache_would_save_usd: saving }) {
  if (!parts.length) return quiet("No call has been charged yet.");
  const unit = parts.some((part) => part.usd) ? "usd" : "tokens";
  const total = parts.reduce((sum, part) => sum + part[unit], 0);
  const cells = (part) => [
    part.tool ? ["Results of ", element("code", {}, part.tool)] : (PARTS.get(part.part) ?? words(part.part)),
    count(part.tokens),
    [unit === "usd" ? usd(part.usd) : "—", shareBar(part[unit] / total)],
  ];
  return [
    table("Where the tokens went", ["Part", "Tokens", "Cost"], parts.map(cells)),
    quiet("A part counts each time that it is sent again."),
    unsplit > 0 && quiet(`The input of ${plural(unsplit, "call")} can't be split, and is under user messages.`),
    unused.length > 0 && quiet(`Offered and never called: ${unused.join(", ")}.`),
    saving > 0 && quiet(`The cache policy would have saved ${usd(saving)}.`),
  ];
}

/** `callById` gives the call's number and its place in the timeline. */
export function missList(id, { cache_misses: misses }, callById) {
  if (!misses.length) return quiet("No call missed a cache that an earlier one had filled.");
  const dearest = [...misses].sort((a, b) => b.usd - a.usd).slice(0, MOST_MISSES);
  function cells(miss) {
    const call = callById(miss.call);
    const place = call && element("a", { href: sessionAddress(id, call.event) }, `Call ${count(call.number)}`);
    return [[place, place && ": ", miss.detail || words(miss.cause)], usd(miss.usd)];
  }
  return [
    table("Cache misses", ["Likely cause", "Extra cost"], dearest.map(cells)),
    misses.length > MOST_MISSES && quiet(`These are the dearest ${MOST_MISSES} of ${count(misses.length)}.`),
  ];
}
