// Spend against a limit, and the marks that say how far a figure can be trusted.

import { element } from "./dom.js";
import { amount, plural, words } from "./format.js";

export const tag = (text, title) => element("span", { class: "tag", title }, text);

export const stateBadge = ({ state }) => element("span", { class: `badge ${state}` }, state);

export function meter(unit, used, limit, reserved = 0) {
  const share = limit > 0 ? Math.min(used / limit, 1) : 1;
  const part = (name, fraction) => {
    const node = element("span", { class: name });
    node.style.width = `${(100 * fraction).toFixed(1)}%`;
    return node;
  };
  const attributes = {
    class: `meter ${share >= 1 ? "full" : share >= 0.8 ? "high" : ""}`,
    role: "meter",
    "aria-label": `${words(unit)} budget used`,
    "aria-valuenow": Math.round(100 * share),
    title: `${Math.floor(100 * share)}% used${reserved ? `, ${amount(unit, reserved)} more reserved` : ""}`,
  };
  const held = limit > 0 ? Math.min(reserved / limit, 1 - share) : 0;
  return element("div", attributes, part("used", share), part("reserved", held));
}

function usedBy(session, unit) {
  if (unit === "duration") return (Date.parse(session.updated) - Date.parse(session.created)) / 1000;
  return unit === "tokens" ? session.tokens.total : session[unit];
}

/** What a session has spent in one unit, with its limit if it has one. */
export function spend(session, unit) {
  const used = usedBy(session, unit);
  const limit = session.limits[unit];
  const estimated = unit === "tokens" || unit === "usd" ? session.estimated_calls : 0;
  const unpriced = unit === "usd" ? session.unpriced_calls : 0;
  const figure = unpriced && !used ? "—" : `${unpriced ? "≥ " : estimated ? "≈ " : ""}${amount(unit, used)}`;
  const limited = limit !== undefined;
  return [
    element(
      "div",
      { class: "spend" },
      element("span", { class: "figure" }, figure),
      limited && element("span", { class: "quiet" }, ` of ${amount(unit, limit)}`),
      estimated > 0 &&
        unit === "tokens" && [" ", tag("estimated", `The proxy counted ${plural(estimated, "call")} itself.`)],
      unpriced > 0 && [" ", tag("unpriced", `Leaves out ${plural(unpriced, "call")} to a model with no price.`)],
    ),
    limited && meter(unit, used, limit, session.reserved[unit]),
  ];
}
