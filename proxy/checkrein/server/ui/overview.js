// The first view: what needs a person now, and what a period cost, by whom and on what.

import { addressOf, replaceAddress, sessionAddress, sharersAddress } from "./address.js";
import { get } from "./api.js";
import { chart, legend, shareBar, swatch } from "./chart.js";
import { element, fromTemplate, quiet, show, table, tile } from "./dom.js";
import { ago, compact, count, fromNow, percent, plural, policyName, usd, usedOf, words } from "./format.js";
import { limitName } from "./grants.js";
import { firstSteps, notice, untiedNotice } from "./notices.js";
import { pauseList } from "./pauses.js";
import { addDays, period, periodName, stepOf, steps } from "./periods.js";
import { cost, remark, statusBadge } from "./spend.js";

const COLOURS = 6;
const MOST_ROWS = 100;
const EXPIRED = "The sessions of this period are older than sessions.retention. Only their totals are kept.";
const DEFAULTS = { period: "7d", by: "model", then: "", tag: "project", since: "", until: "" };

const nameOf = (dimension, value) => value ?? `no ${dimension.replace("tag:", "")}`;
const heading = (dimension) => dimension.replace("tag:", "tag ").replace(/^./, (first) => first.toUpperCase());
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const link = (href, ...children) => element("a", { href }, children);

/** A class for each value of the split, dearest first. Those past the last colour share one. */
function colours(rows, dimension) {
  const totals = new Map();
  for (const row of rows) totals.set(row[dimension], (totals.get(row[dimension]) ?? 0) + row.usd);
  const order = [...totals].sort((a, b) => b[1] - a[1]);
  return new Map(order.map(([value], rank) => [value, rank < COLOURS ? `series-${rank}` : "series-other"]));
}

function overTime({ rows, since, until, by: [step, dimension], total }, classes, choice) {
  if (!total.calls) return quiet("Nothing was spent in this period.");
  const series = new Map([...classes].map(([value, kind]) => [kind, nameOf(dimension, value)]));
  if (series.has("series-other")) series.set("series-other", "others");
  const bars = steps(since, until, rows[0][step]).map(({ name, label, ...days }) => {
    const own = rows.filter((row) => row[step] === name);
    const spent = (kind) => sum(own, (row) => (classes.get(row[dimension]) === kind ? row.usd : 0));
    const blocks = [...series.keys()].map((kind) => [kind, spent(kind)]).filter(([, value]) => value);
    const lines = blocks.map(([kind, value]) => `${series.get(kind)}: ${usd(value)}`);
    const title = [`${label}: ${usd(sum(own, (row) => row.usd))}`, ...lines].join("\n");
    return { blocks, title, label, href: addressOf("overview", { ...choice, period: "custom", ...days }) };
  });
  const description = `${usd(total.usd)} by ${step} and ${dimension}`;
  const labelEvery = Math.ceil(bars.length / (innerWidth < 640 ? 4 : 10));
  return [chart(bars, { format: usd, description, fewestSlots: 7, labelEvery }), legend([...series])];
}

function sessionsOf(dimension, value) {
  if (dimension === "team" || dimension === "key") return { [dimension]: value };
  return dimension.startsWith("tag:") ? { tag: `${dimension.slice(4)}=${value}` } : null;
}

function groups({ rows, by, total }, classes) {
  if (!rows.length) return quiet("Nothing was spent in this period.");
  function name(row, dimension) {
    const chosen = row[dimension] !== null && sessionsOf(dimension, row[dimension]);
    const text = nameOf(dimension, row[dimension]);
    return chosen ? link(addressOf("sessions", { ...chosen, sort: "usd" }), text) : text;
  }
  const cells = (row) => [
    ...by.map((dimension, index) => [index === 0 && swatch(classes.get(row[dimension])), name(row, dimension)]),
    count(row.calls),
    compact(row.tokens.total),
    [cost(row), shareBar(row.usd / total.usd, classes.get(row[by[0]]))],
  ];
  return [
    table("Spend", [...by.map(heading), "Calls", "Tokens", "Cost"], rows.slice(0, MOST_ROWS).map(cells), by.length),
    rows.length > MOST_ROWS && quiet(`These are the dearest ${MOST_ROWS} of ${count(rows.length)}.`),
  ];
}

function tiles({ total, stops, refusals }, statuses) {
  const { input, output, cache_read: cached } = total.tokens;
  const [stopped, refused] = [stops, refusals].map((all) => sum(all, (each) => each.count));
  const status = (name) => link(addressOf("sessions", { status: name }), `${count(statuses[name])} ${name}`);
  const others = ["paused", "idle", "failing"].filter((name) => statuses[name]).map(status);
  return [
    tile(
      "Spent",
      cost(total),
      `in ${plural(total.calls, "call")}`,
      total.estimated_usd > 0 && `${usd(total.estimated_usd)} of it is estimated`,
      total.provisional_usd > 0 && `${usd(total.provisional_usd)} of it is at provisional prices`,
      total.unpriced_calls > 0 && `Leaves out ${plural(total.unpriced_calls, "call")} with no price`,
    ),
    tile(
      "Tokens",
      compact(total.tokens.total),
      `${compact(input)} in${cached ? ` (${percent(cached / input)} cached)` : ""} · ${compact(output)} out`,
      total.cache_would_save_usd > 0 && `The cache policy would have saved ${usd(total.cache_would_save_usd)}`,
    ),
    tile(
      "Running now",
      link(addressOf("sessions", { status: "running" }), count(statuses.running)),
      others.length > 0 && others.map((each, index) => [index > 0 && " · ", each]),
    ),
    tile(
      "Stops",
      link(addressOf("sessions", { status: "stopped" }), count(stopped)),
      `and ${plural(refused, "refused request")}`,
    ),
  ];
}

function interruptions({ stops, refusals }) {
  const counted = new Map();
  for (const [kind, all] of Object.entries({ Stopped: stops, Refused: refusals })) {
    for (const { reason, policy, count: times } of all) {
      const key = JSON.stringify([kind, reason, policy]);
      counted.set(key, (counted.get(key) ?? 0) + times);
    }
  }
  const rows = [...counted].sort((a, b) => b[1] - a[1]).map(([key, times]) => [...JSON.parse(key), times]);
  const cells = ([kind, reason, policy, times]) => [
    `${kind}: ${words(reason)}`,
    policy ? policyName(policy) : "the proxy",
    count(times),
  ];
  return rows.length ? table("Stops and refusals", ["What", "By", "Times"], rows.map(cells), 2) : null;
}

function sessionList(label, sessions, none) {
  if (!sessions.length) return quiet(none);
  const item = (session) =>
    element(
      "li",
      {},
      element(
        "div",
        {},
        element("a", { href: sessionAddress(session.id), class: "clipped", title: session.id }, session.id),
        element(
          "div",
          { class: "quiet small clipped" },
          [remark(session) || session.models.join(", "), session.team].filter(Boolean).map((fact) => `${fact} · `),
          ago(session.last_call),
        ),
      ),
      statusBadge(session),
      element("span", { class: "figure" }, cost(session)),
    );
  return element("ul", { class: "ranking", "aria-label": label }, sessions.map(item));
}

const blockedNotice = (budget) =>
  notice("stop", `Calls are stopped by ${limitName(budget)}.`, [
    `${usedOf(budget.unit, budget.used, budget.limit)} used · `,
    budget.resets && ["resets ", fromNow(budget.resets), " · "],
    link(sharersAddress(budget, { status: "stopped" }), plural(budget.stopped_sessions, "session")),
    " · ",
    link("#/budgets", "Grant more"),
  ]);

export function overviewView(query, refresh) {
  const parts = fromTemplate("overview-view");
  const showPauses = pauseList(parts.pauses, refresh, true);
  const controls = parts.choice.elements;
  let choice;

  function update(fresh) {
    for (const [name, fallback] of Object.entries(DEFAULTS)) {
      controls[name].value = fresh.get(name) ?? fallback;
      if (controls[name].selectedIndex < 0 || !controls[name].validity.valid) controls[name].value = fallback;
    }
    // No tag's name has a comma or an equals sign, so `project=shop` can only mean `project`.
    controls.tag.value = controls.tag.value.split(/[,=]/)[0].trim() || DEFAULTS.tag;
    choice = Object.fromEntries(Object.keys(DEFAULTS).map((name) => [name, controls[name].value.trim()]));
    parts.since.hidden = parts.until.hidden = choice.period !== "custom";
    parts.tag.hidden = choice.by !== "tag" && choice.then !== "tag";
    return true;
  }

  parts.choice.addEventListener("submit", (event) => event.preventDefault());
  parts.choice.addEventListener("change", () => {
    const chosen = Object.keys(DEFAULTS).map((name) => [name, controls[name].value.trim()]);
    const wanted = ([name, value]) =>
      value !== DEFAULTS[name] && (controls.period.value === "custom" || !["since", "until"].includes(name));
    replaceAddress(addressOf("overview", Object.fromEntries(chosen.filter(wanted))));
  });

  async function load(current, proxy) {
    const isCustom = choice.period === "custom" && choice.since && choice.until;
    const [since, until] = isCustom ? [choice.since, choice.until].sort() : period(choice.period);
    const dimensions = [choice.by, choice.then].filter(Boolean).map((by) => (by === "tag" ? `tag:${choice.tag}` : by));
    const [timed, grouped, now] = await Promise.all([
      get("/report", { since, until, by: `${stepOf(since, until)},${dimensions[0]}` }),
      get("/report", { since, until, by: dimensions.join() }),
      get("/overview", { since, until: addDays(until, 1) }),
    ]);
    const start = now.sessions === 0 && !timed.total.calls && firstSteps(await proxy);
    if (!current()) return;
    if (!isCustom) [controls.since.value, controls.until.value] = [since, until];
    const classes = colours(grouped.rows, dimensions[0]);
    parts.loading.hidden = true;
    parts.figures.hidden = Boolean(start);
    show(parts.start, start);
    show(parts.days, periodName(since, until));
    showPauses(now.paused);
    const blocked = now.budgets.filter((budget) => budget.stopped_sessions);
    show(parts.notices, blocked.map(blockedNotice), now.untied > 0 && untiedNotice());
    show(parts.totals, tiles(grouped, now.statuses));
    show(parts.chartTitle, `Spend by ${timed.by[0]}`);
    show(parts.chart, overTime(timed, classes, { by: choice.by, then: choice.then, tag: choice.tag }));
    show(parts.groupsTitle, `By ${grouped.by.map((by) => by.replace("tag:", "tag ")).join(" and ")}`);
    show(parts.groups, groups(grouped, classes));
    const spillsOver = ({ created, last_call: last }) => created < since || last >= addDays(until, 1);
    show(
      parts.dearest,
      sessionList("Dearest sessions", now.dearest, grouped.total.usd ? EXPIRED : "No session of this period has a cost."),
      now.dearest.some(spillsOver) && quiet("Each is shown with its whole cost, some of it from outside this period."),
    );
    show(parts.running, sessionList("Running sessions", now.running, "Nothing is running."));
    show(parts.interruptions, interruptions(grouped) ?? quiet("Nothing was stopped or refused in this period."));
    show(parts.troubled, sessionList("Stopped and failing sessions", now.troubled, "None in this period."));
  }

  update(query);
  return { root: parts.root, title: "Overview", interval: 3000, load, update };
}
