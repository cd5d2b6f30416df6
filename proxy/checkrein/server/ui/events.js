// One event of the journal, as a row of the timeline.

import { element } from "./dom.js";
import { count, dayAndTime, figures, plural, policyName, usd, withUnit, words } from "./format.js";
import { keptChanges, keptMessages, keptNote, keptReply } from "./messages.js";
import { tag } from "./spend.js";

const RESULTS = {
  provider_error: "the provider answered with an error",
  failed: "the call failed",
  abandoned: "the client left before the end",
  lost: "lost with its process; charged what it had reserved",
  late: "corrects a call that was given up for lost",
};
const PURPOSES = {
  retry: "a retry",
  again: "the same request again",
  wrap_up: "the wrap-up",
  ask: "a policy's own call",
  other: "not a model call",
};

export const shadowTag = () => tag("shadow", "Recorded only: the policy did nothing.");

const strong = (text) => element("strong", {}, text);

// Each gives a label, the facts of the row, and what goes beneath them.
const KINDS = {
  call: (event) => [
    "Request",
    [
      event.asked_for ? strong(`${event.model}, in place of ${event.asked_for}`) : event.model,
      event.purpose === "again" && event.upstream && `to ${event.upstream}`,
      event.purpose ? (PURPOSES[event.purpose] ?? event.purpose) : plural(event.messages, "message"),
      event.output_limit !== null && `a budget lowered its output limit to ${count(event.output_limit)}`,
    ],
    [keptMessages(event.new_messages), keptNote(event.note)],
  ],
  usage: ({ tokens, ...event }) => [
    "Reply",
    [
      event.result !== "ok" && strong(RESULTS[event.result] ?? words(event.result)),
      event.status >= 400 && `status ${event.status}`,
      event.error,
      `${count(tokens.input)} in${tokens.cache_read ? ` (${count(tokens.cache_read)} cached)` : ""}`,
      `${count(tokens.output)} out`,
      event.unpriced ? tag("unpriced", "The model has no price.") : usd(event.usd),
      event.estimated && tag("estimated", "The proxy counted this call itself."),
      event.provisional && tag("provisional", "The exact price was not known."),
    ],
    keptReply(event.reply),
  ],
  edit: (event) => [
    "Edit",
    [
      strong(policyName(event.policy)),
      words(event.action) + (event.count > 1 ? ` × ${count(event.count)}` : ""),
      event.message !== null && `${event.count > 1 ? "from " : ""}message ${count(event.message + 1)}`,
      event.tokens_saved !== 0 &&
        `${plural(Math.abs(event.tokens_saved), "token")} ${event.tokens_saved > 0 ? "cut" : "added"}`,
    ],
    keptChanges(event.texts),
  ],
  refusal: (event) => [
    "Refused",
    [
      strong(event.message),
      element("code", {}, event.code),
      `status ${event.status}`,
      event.policy && `by ${policyName(event.policy)}`,
    ],
  ],
  pause: (event) => [
    event.result ? "Pause ended" : "Pause",
    [strong(event.result ? words(event.result) : event.detail), words(event.reason), `by ${policyName(event.policy)}`],
  ],
  stop: (event) => [
    event.shadow ? "Would stop" : "Stop",
    [
      strong(event.detail),
      element("code", {}, event.reason),
      `by ${policyName(event.policy)}`,
      figures(event.reason, event.figures),
      event.form && `answered as ${words(event.form)}`,
    ],
  ],
  resume: ({ granted }) => [
    Object.values(granted).some((value) => value < 0) ? "Taken back" : "Resume",
    [
      "by an operator",
      ...Object.entries(granted).map(([unit, value]) => `${withUnit(unit, Math.abs(value))} ${value < 0 ? "less" : "more"}`),
    ],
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
    { value: event.number, "data-type": event.shadow ? "shadow" : event.type, tabindex: -1 },
    dayAndTime(event.time),
    element("span", { class: "call quiet", "data-call": event.call ?? "" }),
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
