// The list of sessions.

import { get } from "./api.js";
import { Rows, allow, element, fromTemplate, onPress, show } from "./dom.js";
import { ago, count, words } from "./format.js";
import { spend, stateBadge } from "./spend.js";

const PAGE = 50;
const FILTERS = ["state", "since", "key", "policy"];
// One request looks at a bounded number of sessions, so a rare match can take several.
const MOST_REQUESTS = 4;

const addressOf = (id) => `#/session?${new URLSearchParams({ id })}`;

function row({ id }) {
  const about = element("div", { class: "quiet small clipped" });
  const name = element(
    "th",
    { scope: "row" },
    element("a", { href: addressOf(id), class: "clipped", title: id }, id),
    about,
  );
  const cells = ["State", "Calls", "Tokens", "Cost", "Last activity"].map((label) =>
    element("td", { "data-label": label }),
  );
  const [state, calls, tokens, cost, activity] = cells;
  function update(session) {
    show(about, [session.model, session.team && `team ${session.team}`].filter(Boolean).join(" · "));
    const remark = session.stop_reason ? words(session.stop_reason) : session.reserved.calls > 0 && "call in flight";
    show(state, stateBadge(session), remark && element("div", { class: "quiet small clipped" }, remark));
    show(calls, spend(session, "calls"));
    show(tokens, spend(session, "tokens"));
    show(cost, spend(session, "usd"));
    show(activity, ago(session.updated));
  }
  return { node: element("tr", {}, name, cells), update };
}

async function fetchPage(filters, cursor) {
  const sessions = [];
  for (let requests = 0; requests < MOST_REQUESTS && sessions.length < PAGE; requests++) {
    const page = await get("/sessions", { ...filters, cursor, limit: PAGE - sessions.length });
    sessions.push(...page.sessions);
    if (!(cursor = page.next)) break;
  }
  return { sessions, next: cursor };
}

const filtersIn = (values) =>
  Object.fromEntries(FILTERS.map((name) => [name, values.get(name)?.trim()]).filter(([, value]) => value));

export function sessionsView(query, refresh) {
  const parts = fromTemplate("sessions-view");
  const rows = new Rows(parts.rows, (session) => session.id, row);
  for (const [name, value] of Object.entries(filtersIn(query))) parts.filters.elements[name].value = value;
  let filters = filtersIn(new FormData(parts.filters));
  let cursors = []; // Of each page after the first, up to the one shown.
  let next = null;

  const address = () => `#/sessions?${new URLSearchParams(filters)}`.replace(/\?$/, "");

  function turnTo(wanted) {
    cursors = wanted;
    allow(parts.older, false); // Until this page has come, the one after it is unknown.
    refresh();
  }

  function applyFilters() {
    filters = filtersIn(new FormData(parts.filters));
    history.replaceState(null, "", address());
    turnTo([]);
  }

  parts.filters.addEventListener("change", applyFilters);
  parts.filters.addEventListener("submit", (event) => {
    event.preventDefault();
    applyFilters();
  });
  parts.lookup.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = addressOf(parts.lookup.elements.session.value.trim());
  });
  onPress(parts.clear, () => {
    parts.filters.reset();
    applyFilters();
  });
  onPress(parts.newest, () => turnTo([]));
  onPress(parts.newer, () => turnTo(cursors.slice(0, -1)));
  onPress(parts.older, () => turnTo([...cursors, next]));

  let drawnPage = 0;
  async function load(current) {
    const page = await fetchPage(filters, cursors.at(-1));
    if (!current()) return;
    next = page.next;
    rows.show(page.sessions);
    const found = page.sessions.length;
    const narrowed = Object.keys(filters).length > 0 || cursors.length > 0;
    parts.loading.hidden = true;
    parts.table.hidden = !found;
    parts.none.hidden = found > 0 || narrowed;
    parts.filters.hidden = !parts.none.hidden && !parts.filters.contains(document.activeElement);
    parts.unmatched.hidden = found > 0 || !narrowed;
    parts.pager.hidden = !next && !cursors.length;
    show(
      parts.advice,
      next ? "None so far. Press Older to search further back." : "A key or a policy is matched by its whole name.",
    );
    show(parts.place, `Page ${count(cursors.length + 1)}`, next && found < PAGE && " · older sessions may match too");
    allow(parts.newest, cursors.length > 0);
    allow(parts.newer, cursors.length > 0);
    allow(parts.older, Boolean(next));
    if (drawnPage !== cursors.length) scrollTo(0, 0);
    drawnPage = cursors.length;
  }

  const shows = (other) => JSON.stringify(filtersIn(other)) === JSON.stringify(filters);
  return { root: parts.root, title: "Sessions", interval: 2000, load, address, shows };
}
