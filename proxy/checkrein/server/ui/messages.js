// The messages and replies that `journal.content` kept, from any API.

import { element } from "./dom.js";
import { count, plural } from "./format.js";

const MOST_MESSAGES = 50;
const MOST_CHARACTERS = 50_000;

function texts(value) {
  if (value === null || value === undefined) return [];
  if (typeof value !== "object") return [String(value)];
  if (Array.isArray(value)) return value.flatMap(texts);
  if (value.functionResponse) return [JSON.stringify(value.functionResponse.response)];
  const call = value.function ?? value.functionCall ?? value;
  const given = call.arguments ?? call.input ?? call.args;
  if (call.name && given !== undefined) {
    return [`${call.name}(${typeof given === "string" ? given : JSON.stringify(given)})`];
  }
  const inner = texts([value.text, value.content, value.parts, value.output, value.tool_calls]);
  return inner.length || !value.type ? inner : [`[${value.type}]`];
}

function message(raw) {
  let item;
  try {
    item = JSON.parse(raw);
  } catch {
    return ["The start of a long message, as it was sent", raw]; // The admin API cuts it, and so breaks its JSON.
  }
  return [String(item?.role ?? item?.type ?? "text"), texts(item).filter(Boolean).join("\n") || raw];
}

function passage([speaker, text]) {
  const rest = text.length - MOST_CHARACTERS;
  return [
    element("p", { class: "quiet small" }, speaker),
    element(
      "pre",
      { tabindex: 0 },
      text.slice(0, MOST_CHARACTERS),
      rest > 0 && `\n… and ${count(rest)} more characters`,
    ),
  ];
}

/** Built when it is first opened: most never are. */
function folded(label, build) {
  const details = element("details", {}, element("summary", {}, label));
  details.addEventListener("toggle", () => details.append(element("div", {}, build())), { once: true });
  return details;
}

export function keptMessages(all) {
  if (!all?.length) return null;
  const latest = all.slice(-MOST_MESSAGES);
  const left = all.length - latest.length;
  return folded(`${plural(all.length, "new message")}, as the client sent ${all.length > 1 ? "them" : "it"}`, () => [
    left > 0 && element("p", { class: "quiet small" }, `The first ${count(left)} are in checkrein sessions export.`),
    latest.map(message).map(passage),
  ]);
}

function labelled(label, { text, seen, cut }) {
  const shown = cut ? `${text}\n… and ${count(cut)} more characters` : text;
  const speaker = [`${label}: `, element("strong", {}, seen ? "the model saw this" : "the model did not see this")];
  return element("div", { class: seen ? "seen" : "withheld" }, passage([speaker, shown]));
}

export function keptChanges(changes) {
  if (!changes?.length) return null;
  const change = ({ message: index, before, after }) => {
    const label = (side) => (index === null ? side : `Message ${count(index + 1)}, ${side.toLowerCase()}`);
    return element(
      "div",
      { class: "change" },
      before && labelled(label(after ? "Before" : "Removed"), before),
      after && labelled(label(before ? "After" : "Added"), after),
    );
  };
  return folded("What changed", () => changes.map(change));
}

export const keptNote = (note) => note && folded("The proxy's note", () => labelled("Added", note));

export function keptReply(reply) {
  if (!reply?.text && !reply?.actions.length) return null;
  const text = texts([reply.text, reply.actions]).filter(Boolean).join("\n");
  return folded(reply.cut ? "The reply, cut short" : "The reply", () => passage(["assistant", text]));
}
