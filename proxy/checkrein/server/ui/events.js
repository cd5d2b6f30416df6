// One event of the journal, as a row of the timeline.

import { element } from "./dom.js";
import { count, figures, plural, timeOfDay, usd, withUnit, words } from "./format.js";
import { keptMessages, keptReply } from "./messages.js";
import { tag } from "./spend.js";

const RESULTS = {
  provider_error: "the provider answered with an error",
  failed: "the call failed",
  abandoned: "the client left before the end",
  lost: "lost with its process; only its input is charged",
  late: "corrects a call that was given up for lost",
};
const PURPOSES = { retry: "a retry", wrap_up: "the wrap-up", ask: "a policy's own call", other: "not a model call" };

export const shadowTag = () => tag("shadow", "Recorded only: the policy did nothing.");

const strong = (text) => element("strong", {}, text);

// Each gives a label, the facts of the row, and what goes beneath them.
const KINDS = {
  call: (event) => [
    "Request",
    [
      event.model,
      event.purpose ? (PURPOSES[event.purpose] ?? event.purpose) : plural(event.messages, "message"),
      event.output_limit !== null && `a budget lowered its output limit to ${count(event.output_limit)}`,
    ],
    keptMessages(event.new_messages),
  ],
  usage: ({ tokens, ...event }) => [
    "Reply",
    [
      event.result !== "ok" && strong(RESULTS[event.result] ?? words(event.result)),
      event.status >= 400 && `status ${event.status}`,
      `${count(tokens.input)} in${tokens.cache_read ? ` (${count(tokens.cache_read)} cached)` : ""}`,
      `${count(tokens.output)} out`,
      event.unpriced ? tag("unpriced", "The model has no price.") : usd(event.usd),
      event.estimated && tag("estimated", "The proxy counted this call itself."),
    ],
    keptReply(event.reply),
  ],
  edit: (event) => [
    "Edit",
    [
      strong(event.policy),
      words(event.action) + (event.count > 1 ? ` × ${count(event.count)}` : ""),
      event.message !== null && `${event.count > 1 ? "from " : ""}message ${count(event.message + 1)}`,
      event.tokens_saved !== 0 &&
        `${plural(Math.abs(event.tokens_saved), "token")} ${event.tokens_saved > 0 ? "cut" : "added"}`,
    ],
  ],
  stop: (event) => [
    event.shadow ? "Would stop" : "Stop",
    [
      strong(event.detail),
      element("code", {}, event.reason),
      `by ${event.policy}`,
      figures(event.figures),
      event.form && `answered as ${words(event.form)}`,
    ],
  ],
  resume: ({ granted }) => [
    "Resume",
    ["by an operator", ...Object.entries(granted).map(([unit, value]) => `${withUnit(unit, value)} more`)],
  ],
  configuration: ({ policies }) => [
    "Configuration",
    [`the policies that edit are now: ${policies.join(", ") || "none"}`],
  ],
};

export function eventRow(event) {
  // A newer replica may write kinds that this page does not know.
  const [label, facts, content] = KINDS[event.type]?.(event) ?? [words(event.type), []];
  const all = [...facts, event.thread > 1 && `thread ${event.thread}`, event.shadow && shadowTag()].filter(Boolean);
  return element(
    "li",
    { value: event.number, "data-type": event.shadow ? "shadow" : event.type },
    timeOfDay(event.time),
    element("span", { class: "kind" }, label),
    element(
      "div",
      {},
      element(
        "p",
        { class: "facts" },
        all.map((fact) => element("span", {}, fact)),
      ),
      content,
    ),
  );
}
