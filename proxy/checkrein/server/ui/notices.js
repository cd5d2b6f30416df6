// What more than one view explains.

import { element } from "./dom.js";
import { words } from "./format.js";

const code = (text) => element("code", {}, text);

export const notice = (kind, title, ...lines) =>
  element(
    "div",
    { class: `notice ${kind}` },
    element("strong", {}, title),
    lines.filter(Boolean).map((line) => element("p", { class: "small" }, line)),
  );

export const untiedNotice = () =>
  notice("caution", "A client's calls can't be tied together, so each of its calls is a session.", [
    "A session's budget can't stop it. ",
    code("--daily-usd"),
    " is the backstop; ",
    code("checkrein run"),
    ", or ",
    code("/s/NAME/"),
    " in the base URL, ties them.",
  ]);

export const failureWords = (failure) => words(failure.replace(/^provider_error_(\d+)$/, "the provider answered $1"));

/** How to point an agent at this proxy. `proxy` is the answer of GET /admin/status. */
export function firstSteps({ agents_port: port, requires_keys: needsKey, issue_keys: issues }) {
  const origin = port === null ? location.origin : `http://${location.hostname}:${port || "PORT"}`;
  const lines = [`export OPENAI_BASE_URL=${origin}/v1`, `export ANTHROPIC_BASE_URL=${origin}`];
  if (needsKey) lines.push("export OPENAI_API_KEY=CALLERS_KEY ANTHROPIC_API_KEY=CALLERS_KEY");
  const source = issues ? ["Issue one under ", element("a", { href: "#/keys" }, "Keys")] : ["Use one of ", code("keys")];
  return element(
    "div",
    { class: "card empty" },
    element("h2", {}, "No sessions yet"),
    element("p", { class: "quiet" }, "A session appears with an agent's first call. Start the agent with:"),
    element("pre", {}, lines.join("\n")),
    needsKey && element("p", { class: "quiet" }, "Each caller needs a key. ", source, "."),
    element("p", { class: "quiet" }, "To name a session, put ", code("/s/NAME"), " after the port."),
  );
}
