// One session: its spend, why it stands still, and what an operator can do about it.

import { addressOf, sharersAddress } from "./address.js";
import { get, post, sessionPath } from "./api.js";
import { missList, partList } from "./breakdown.js";
import { ask } from "./dialog.js";
import { element, fromTemplate, onPress, quiet, show, tile } from "./dom.js";
import { ago, count, date, figures, plural, policyName, usedOf, withUnit, words } from "./format.js";
import { askToResume, askToWithdrawOwn, limitName } from "./grants.js";
import { failureWords, notice, untiedNotice } from "./notices.js";
import { pauseList } from "./pauses.js";
import { plot } from "./plot.js";
import { spend, statusBadge } from "./spend.js";
import { Summary } from "./summary.js";
import { Timeline } from "./timeline.js";

// For a breakdown the proxy reads the whole journal, so it is given at most a tenth of its time for that.
const BREAKDOWN_PAUSE = 10;

function facts(session) {
  const others = (query, text) => element("a", { href: addressOf("sessions", query) }, text);
  const all = [
    session.models.join(", ") || session.model,
    session.key && others({ key: session.key }, `key ${session.key}`),
    session.team && others({ team: session.team }, `team ${session.team}`),
    ...Object.entries(session.tags).map((tag) => others({ tag: tag.join("=") }, tag.join("="))),
    session.threads > 1 && plural(session.threads, "thread"),
    `began ${date(session.created)}`,
    ["last call ", ago(session.last_call)],
    session.exit_status !== null && `exit status ${session.exit_status}`,
  ];
  return all.filter(Boolean).map((fact) => element("span", {}, fact));
}

function totals(session) {
  const { input, output, cache_read: cached } = session.tokens;
  const { estimated_calls: estimated, unpriced_calls: unpriced, provisional_calls: provisional, granted } = session;
  const unitTile = (label, unit, ...notes) =>
    tile(label, spend(session, unit), ...notes, granted[unit] && `Includes ${withUnit(unit, granted[unit])} granted`);
  return [
    unitTile(
      "Cost",
      "usd",
      unpriced && `Leaves out ${plural(unpriced, "call")} to a model with no price. Set one under prices.`,
      provisional && `${plural(provisional, "call")} at a provisional price`,
    ),
    unitTile(
      "Tokens",
      "tokens",
      `${count(input)} in${cached ? ` (${count(cached)} cached)` : ""} · ${count(output)} out`,
      estimated && `The proxy counted ${plural(estimated, "call")} itself, for want of the provider's report.`,
    ),
    unitTile("Calls", "calls", session.reserved.calls && `${count(session.reserved.calls)} in flight`),
    unitTile("Time", "duration", "duration" in session.limits ? "Since its start" : "From its start to its last call"),
  ];
}

const blockerLine = (limit) => [
  `In the way: ${limitName(limit)} (${usedOf(limit.unit, limit.used, limit.limit)} used). `,
  limit.scope !== "session" && element("a", { href: sharersAddress(limit, { sort: "usd" }) }, "Who shares it"),
];

function notices({ stop, blockers, failure, stopped_threads: threads, untied }) {
  const cause = stop && [element("code", {}, stop.reason), ` · by ${policyName(stop.policy)}`];
  const numbers = stop && !blockers.length && figures(stop.reason, stop.figures);
  const hasRoomAgain = stop?.reason.endsWith("_budget_exceeded") && !blockers.length;
  return [
    stop &&
      notice(
        "stop",
        `Stopped: ${stop.detail}`,
        [cause, numbers && ` · ${numbers}`],
        ...blockers.map(blockerLine),
        hasRoomAgain && "That budget has been raised or reset since, so the agent's next call is judged anew.",
      ),
    !stop &&
      threads.length > 0 &&
      notice(
        "caution",
        `${plural(threads.length, "thread")} of this session ${threads.length > 1 ? "are" : "is"} stopped.`,
        threads.map(({ thread, reason }) => `Thread ${thread}: ${words(reason)}`).join(" · "),
      ),
    failure && notice("failure", `Its latest request failed: ${failureWords(failure)}.`, "The timeline has the details."),
    untied && untiedNotice(),
  ];
}

function askToStop(id, refresh) {
  ask({
    title: "Stop this session?",
    explanation: "The agent's next call gets the stop, and so does every call until you resume the session.",
    verb: "Stop",
    async act() {
      await post(`${sessionPath(id)}/stop`).finally(refresh);
      return "Stopped.";
    },
  });
}

export function sessionView(query, refresh, listAddress) {
  const id = query.get("id");
  const parts = fromTemplate("session-view");
  const timeline = new Timeline(parts, refresh);
  const showPauses = pauseList(parts.pauses, refresh);
  let session, summary, breakdown, drawn;
  parts.back.href = listAddress;
  parts.search.href = addressOf("sessions", { q: id });
  show(parts.name, id);
  onPress(parts.act, () => (session.stop ? askToResume : askToStop)(id, refresh));
  onPress(parts.resumeThreads, () => askToResume(id, refresh));
  onPress(parts.withdraw, () => askToWithdrawOwn(session, refresh));
  parts.unit.addEventListener("change", refresh);

  function draw(fresh) {
    // An id can come back as a new session once the old one has expired.
    if (fresh && (fresh.created !== session?.created || fresh.events < session.events)) {
      [summary, breakdown, drawn] = [new Summary(), { events: -1, due: 0 }, null];
      if (session) timeline.reset();
      if (fresh.tokens.total && !fresh.usd) parts.unit.value = "tokens";
    }
    session = fresh;
    parts.loading.hidden = true;
    parts.missing.hidden = Boolean(session);
    parts.found.hidden = parts.actions.hidden = !session;
    show(parts.state, session && statusBadge(session));
    if (!session) return;
    show(parts.act, session.stop ? "Resume…" : "Stop…");
    parts.act.className = session.stop ? "primary" : "danger";
    parts.resumeThreads.hidden = Boolean(session.stop) || !session.stopped_threads.length;
    parts.withdraw.hidden = !Object.keys(session.granted).length;
    showPauses([session]);
    show(parts.notices, notices(session));
    show(parts.facts, facts(session));
    show(parts.totals, totals(session));
  }

  function drawSummary() {
    const state = [summary.read, session.events, parts.unit.value].join();
    if (state === drawn) return;
    drawn = state;
    const progress = summary.read < session.events && `Reading event ${count(summary.read)} of ${count(session.events)}…`;
    show(parts.plot, plot(id, summary.calls, parts.unit.value), progress && quiet(progress));
    show(parts.models, summary.modelList());
    show(parts.edits, summary.editList(id));
  }

  async function loadBreakdown(current) {
    if (breakdown.events === session.events || performance.now() < breakdown.due) return;
    const began = performance.now();
    const report = await get(`${sessionPath(id)}/breakdown`);
    if (!current()) return;
    breakdown = { events: session.events, due: began + BREAKDOWN_PAUSE * (performance.now() - began) };
    show(parts.parts, partList(report));
    show(parts.misses, missList(id, report, summary.callById));
  }

  async function load(current, proxy) {
    const read = async (cursor, limit) => (await get(`${sessionPath(id)}/events`, { cursor, limit })).events;
    try {
      const fresh = await get(sessionPath(id));
      if (!current()) return;
      draw(fresh);
      await timeline.load(read, fresh.events, current);
      if (current()) await summary.load(read, fresh.events, current);
      if (!current()) return;
      drawSummary();
      timeline.number(summary.callById);
      timeline.reveal();
      if (summary.read < fresh.events) return true;
      await loadBreakdown(current);
      parts.contentless.hidden = (await proxy).journal_content;
    } catch (error) {
      if (error.code !== "session_not_found") throw error;
      if (current()) draw(null);
    }
  }

  function update(fresh) {
    if (fresh.get("id") !== id) return false;
    if (Number(fresh.get("event")) > 0) timeline.goTo(Math.floor(fresh.get("event")));
    return true;
  }

  update(query);
  return { root: parts.root, title: id, interval: 1000, load, update };
}
