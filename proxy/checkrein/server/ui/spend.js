// Spend against a limit, and the marks that say how far a figure can be trusted.

import { element } from "./dom.js";
import { amount, pair, plural, usd, words } from "./format.js";
import { failureWords } from "./notices.js";

export const tag = (text, title) => element("span", { class: "tag", title }, text);

const MEANINGS = {
  running: "A call is in flight, or there was one in the last two minutes.",
  idle: "Its last call was within the hour.",
  ended: "Its program has exited, or it has made no call for an hour.",
  failing: "Its latest request failed.",
  paused: "A call waits for a person.",
  stopped: "Its calls get a stop.",
};

export const statusBadge = ({ status }) => element("span", { class: `badge ${status}`, title: MEANINGS[status] }, status);

/** Why a session has its status, or what else went wrong in it. */
export function remark({ status, pauses, stop_reason: reason, failure, stopped_threads: threads }) {
  if (status === "paused") return words(pauses[0]?.reason ?? "");
  if (reason) return words(reason);
  if (failure) return failureWords(failure);
  return threads.length ? `${plural(threads.length, "thread")} stopped: ${words(threads[0].reason)}` : "";
}

/** The cost of a session or of a report's row, with a sign where it is not exact. */
export function cost({ usd: value, unpriced_calls: unpriced, estimated_calls: estimated, provisional_calls: provisional }) {
  return unpriced && !value ? "—" : `${unpriced ? "≥ " : estimated || provisional ? "≈ " : ""}${usd(value)}`;
}

export function meter(unit, used, limit, reserved = 0, blocked = false) {
  const share = limit > 0 ? Math.min(used / limit, 1) : 1;
  const part = (name, fraction) => {
    const node = element("span", { class: name });
    node.style.width = `${(100 * fraction).toFixed(1)}%`;
    return node;
  };
  const attributes = {
    class: `meter ${blocked || share >= 1 ? "full" : share >= 0.8 ? "high" : ""}`,
    role: "meter",
    "aria-label": `${words(unit)} budget used`,
    "aria-valuenow": Math.round(100 * share),
    title: `${Math.floor(100 * share)}% used${reserved ? `, ${amount(unit, reserved)} more reserved` : ""}`,
  };
  const held = limit > 0 ? Math.min(reserved / limit, 1 - share) : 0;
  return element("div", attributes, part("used", share), part("reserved", held));
}

function usedBy(session, unit) {
  if (unit === "duration") {
    // A limit on time counts on while the session stands still.
    const isCounting = "duration" in session.limits && session.exit_status == null;
    return ((isCounting ? Date.now() : Date.parse(session.last_call)) - Date.parse(session.created)) / 1000;
  }
  return unit === "tokens" ? session.tokens.total : session[unit];
}

/** What a session has spent in one unit, with its limit if it has one. */
export function spend(session, unit) {
  const used = usedBy(session, unit);
  const limit = session.limits[unit];
  const estimated = unit === "tokens" || unit === "usd" ? session.estimated_calls : 0;
  const unpriced = unit === "usd" ? session.unpriced_calls : 0;
  const limited = limit !== undefined;
  const [usedText, limitText] = limited ? pair(unit, used, limit) : [amount(unit, used)];
  const isInexact = estimated || (unit === "usd" && session.provisional_calls);
  const figure = unpriced && !used ? "—" : `${unpriced ? "≥ " : isInexact ? "≈ " : ""}${usedText}`;
  return [
    element(
      "div",
      { class: "spend" },
      element("span", { class: "figure" }, figure),
      limited && element("span", { class: "quiet" }, ` of ${limitText}`),
      estimated > 0 &&
        unit === "tokens" && [" ", tag("estimated", `The proxy counted ${plural(estimated, "call")} itself.`)],
      unpriced > 0 && [" ", tag("unpriced", `Leaves out ${plural(unpriced, "call")} to a model with no price.`)],
    ),
    limited && meter(unit, used, limit, session.reserved[unit]),
  ];
}
