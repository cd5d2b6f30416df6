// One session: its spend, its stop, and what an operator can do about it.

import { get, post, sessionPath } from "./api.js";
import { ask } from "./dialog.js";
import { element, fromTemplate, onPress, show } from "./dom.js";
import { ago, count, date, figures, plural } from "./format.js";
import { plot } from "./plot.js";
import { spend, stateBadge } from "./spend.js";
import { Summary } from "./summary.js";
import { Timeline } from "./timeline.js";

function facts(session) {
  const all = [
    session.model,
    session.key && `key ${session.key}`,
    session.team && `team ${session.team}`,
    session.threads > 1 && plural(session.threads, "thread"),
    `began ${date(session.created)}`,
    ["last activity ", ago(session.updated)],
  ];
  return all.filter(Boolean).map((fact) => element("span", {}, fact));
}

function totals(session) {
  const { input, output, cache_read: cached } = session.tokens;
  const { estimated_calls: estimated, unpriced_calls: unpriced, reserved } = session;
  const tile = (label, unit, ...notes) =>
    element(
      "section",
      { class: "card", "aria-label": label },
      element("h2", {}, label),
      spend(session, unit),
      notes.filter(Boolean).map((note) => element("p", { class: "quiet small" }, note)),
    );
  return [
    tile(
      "Tokens",
      "tokens",
      `${count(input)} in${cached ? ` (${count(cached)} cached)` : ""} · ${count(output)} out`,
      estimated && `The proxy counted ${plural(estimated, "call")} itself, for want of the provider's report.`,
    ),
    tile(
      "Cost",
      "usd",
      unpriced && `Leaves out ${plural(unpriced, "call")} to a model with no price. Set one under prices.`,
    ),
    tile("Calls", "calls", reserved.calls && `${count(reserved.calls)} in flight`),
    tile("Time", "duration", "From its start to its last activity"),
  ];
}

const stopNotice = (stop) => [
  element("strong", {}, `Stopped: ${stop.detail}`),
  element(
    "p",
    { class: "small" },
    element("code", {}, stop.reason),
    ` · by ${stop.policy}`,
    Object.keys(stop.figures).length > 0 && ` · ${figures(stop.figures)}`,
  ),
];

function askToStop(session, done) {
  ask({
    title: "Stop this session?",
    explanation: "The agent's next call gets the stop, and so does every call until you resume the session.",
    verb: "Stop",
    act: () => post(`${sessionPath(session.id)}/stop`).then(done),
  });
}

function askToResume(session, done) {
  const units = Object.keys(session.limits);
  const sentences = [
    "This lifts the stop. It does not restart an agent that has ended.",
    units.length > 0 && "What you enter is added to the session's own limits.",
    session.stop_reason.endsWith("_budget_exceeded") &&
      "Without more room, the budget stops it again. To raise a shared one, go to Shared budgets.",
  ];
  ask({
    title: "Resume this session?",
    explanation: sentences.filter(Boolean).join(" "),
    verb: "Resume",
    units,
    act: (amounts) => post(`${sessionPath(session.id)}/resume`, amounts).then(done),
  });
}

export function sessionView(id, listAddress, refresh) {
  const parts = fromTemplate("session-view");
  const timeline = new Timeline(parts, refresh);
  let session, summary;
  parts.back.href = listAddress ?? "#/sessions";
  show(parts.name, id);
  onPress(parts.act, () => (session.stop ? askToResume : askToStop)(session, refresh));

  function draw(fresh) {
    // An id can come back as a new session once the old one has expired.
    if (fresh && (fresh.created !== session?.created || fresh.events < session.events)) {
      summary = new Summary(fresh.events);
      timeline.reset();
    }
    session = fresh;
    parts.loading.hidden = true;
    parts.missing.hidden = Boolean(session);
    parts.found.hidden = parts.act.hidden = !session;
    show(parts.state, session && stateBadge(session));
    if (!session) return;
    show(parts.act, session.stop ? "Resume…" : "Stop…");
    parts.act.className = session.stop ? "primary" : "danger";
    parts.stop.hidden = !session.stop;
    show(parts.stop, session.stop && stopNotice(session.stop));
    show(parts.facts, facts(session));
    show(parts.totals, totals(session));
  }

  async function load(current) {
    const read = async (cursor, limit) => (await get(`${sessionPath(id)}/events`, { cursor, limit })).events;
    try {
      const fresh = await get(sessionPath(id));
      if (!current()) return;
      draw(fresh);
      await timeline.load(read, fresh.events, current);
      if (!current() || !(await summary.load(read, fresh.events, current))) return;
      show(parts.plot, plot(summary.calls), summary.coverage(fresh.events));
      show(parts.edits, summary.editList());
      parts.contentless.hidden = summary.hasContent;
      return summary.read < fresh.events;
    } catch (error) {
      if (error.code !== "session_not_found") throw error;
      if (current()) draw(null);
    }
  }

  return { root: parts.root, title: id, interval: 1000, load };
}
