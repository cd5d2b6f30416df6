// The list of sessions.

import { addressOf, replaceAddress, sessionAddress } from "./address.js";
import { get } from "./api.js";
import { Rows, allow, element, fromTemplate, onPress, show } from "./dom.js";
import { ago, count } from "./format.js";
import { firstSteps, untiedNotice } from "./notices.js";
import { remark, spend, statusBadge } from "./spend.js";

const PAGE = 50;
const FILTERS = ["q", "status", "since", "team", "key", "tag", "policy", "sort"];
const DEFAULT_SORT = "updated";
const TYPING_MS = 250;

function row({ id }) {
  const about = element("div", { class: "quiet small clipped" });
  const link = element("a", { href: sessionAddress(id), class: "clipped", title: id }, id);
  const cells = ["Status", "Calls", "Tokens", "Cost", "Last call"].map((label) => element("td", { "data-label": label }));
  const [status, calls, tokens, cost, activity] = cells;
  function update(session) {
    const tags = Object.entries(session.tags).map((tag) => tag.join("="));
    const facts = [session.models.join(", ") || session.model, session.team && `team ${session.team}`, ...tags];
    show(about, (about.title = facts.filter(Boolean).join(" · ")));
    const why = remark(session);
    show(status, statusBadge(session), why && element("div", { class: "quiet small clipped", title: why }, why));
    show(calls, spend(session, "calls"));
    show(tokens, spend(session, "tokens"));
    show(cost, spend(session, "usd"));
    show(activity, ago(session.last_call));
  }
  return { node: element("tr", {}, element("th", { scope: "row" }, link, about), cells), update };
}

const filtersIn = (values) =>
  Object.fromEntries(FILTERS.map((name) => [name, values.get(name)?.trim()]).filter(([, value]) => value));

export function sessionsView(query, refresh) {
  const parts = fromTemplate("sessions-view");
  const rows = new Rows(parts.rows, (session) => session.id, row);
  let filters, typing;
  let cursors; // Of each page after the first, up to the one shown.
  let next = null;

  function update(fresh) {
    const wanted = filtersIn(fresh);
    for (const name of FILTERS) {
      const control = parts.filters.elements[name];
      if (control.value.trim() !== (wanted[name] ?? "")) control.value = wanted[name] ?? "";
      if (control.selectedIndex < 0) control.value = "";
    }
    filters = filtersIn(new FormData(parts.filters));
    cursors = fresh.getAll("after");
    allow(parts.next, false); // Until this page has come, the one after it is unknown.
    return true;
  }

  function applyFilters() {
    clearTimeout(typing);
    const typed = filtersIn(new FormData(parts.filters));
    const isNew = JSON.stringify(typed) !== JSON.stringify(filters);
    if (isNew && parts.root.isConnected) replaceAddress(addressOf("sessions", typed));
  }

  const turnTo = (after) => (location.hash = addressOf("sessions", { ...filters, after }));

  parts.filters.addEventListener("change", applyFilters);
  parts.filters.elements.q.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(applyFilters, TYPING_MS);
  });
  parts.filters.addEventListener("submit", (event) => event.preventDefault());
  onPress(parts.clear, () => {
    parts.filters.reset();
    applyFilters();
  });
  onPress(parts.first, () => turnTo([]));
  onPress(parts.previous, () => turnTo(cursors.slice(0, -1)));
  onPress(parts.next, () => turnTo([...cursors, next]));

  async function load(current, proxy) {
    const page = await get("/sessions", { sort: DEFAULT_SORT, ...filters, cursor: cursors.at(-1), limit: PAGE });
    const found = page.sessions.length > 0;
    const narrowed = Object.keys(filters).length > 0 || cursors.length > 0;
    const start = !found && !narrowed && firstSteps(await proxy);
    if (!current()) return;
    next = page.next;
    rows.show(page.sessions);
    show(parts.start, start);
    show(parts.notices, page.sessions.some((session) => session.untied) && untiedNotice());
    parts.loading.hidden = true;
    parts.table.hidden = !found;
    parts.filters.hidden = Boolean(start) && !parts.filters.contains(document.activeElement);
    parts.unmatched.hidden = found || !narrowed;
    parts.pager.hidden = !next && !cursors.length;
    show(parts.place, `Page ${count(cursors.length + 1)}`);
    allow(parts.first, cursors.length > 0);
    allow(parts.previous, cursors.length > 0);
    allow(parts.next, Boolean(next));
  }

  update(query);
  return { root: parts.root, title: "Sessions", interval: 2000, load, update };
}
