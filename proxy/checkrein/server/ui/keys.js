// Callers' keys: issuing, listing and revoking them.

import { addressOf } from "./address.js";
import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { Rows, button, element, fromTemplate, onPress, show } from "./dom.js";
import { date } from "./format.js";

const BADGES = { active: "running", revoked: "stopped" };

function askToIssue(refresh) {
  ask({
    title: "Issue a key",
    explanation: "The caller uses it in place of a provider's key.",
    verb: "Issue",
    fields: [
      { label: "Name", placeholder: "Like ana or nightly-ci", required: true },
      { label: "Team", placeholder: "None" },
      { label: "Expires", placeholder: "Never", hint: () => "Like 30d, or 2027-01-31" },
    ],
    async act([name, team, expires]) {
      const { key } = await post("/keys", { name, team, expires }).finally(refresh);
      return element(
        "div",
        { class: "fields" },
        element("p", {}, `This is the key of ${name}. Copy it now: only its hash is stored, so it can't be shown again.`),
        element("pre", { class: "secret" }, key),
      );
    },
  });
}

function askToRevoke({ name }, refresh) {
  ask({
    title: `Revoke the key of ${name}?`,
    explanation: "Its calls are refused on every replica within two seconds. The name can get a new key afterwards.",
    verb: "Revoke",
    async act() {
      await post(`/keys/${encodeURIComponent(name)}/revoke`).finally(refresh);
      return `The key of ${name} is revoked.`;
    },
  });
}

function row(key, refresh) {
  const name = element("th", { scope: "row" }, element("a", { href: addressOf("sessions", { key: key.name }) }, key.name));
  const cells = ["Team", "State", "Issued", "Expires"].map((label) => element("td", { "data-label": label }));
  const [team, state, issued, expires] = cells;
  const revoke = button("Revoke…", () => askToRevoke(key, refresh), "danger");
  function update(fresh) {
    show(team, fresh.team ?? "—");
    show(state, element("span", { class: `badge ${BADGES[fresh.state] ?? "ended"}` }, fresh.state));
    show(issued, date(fresh.created));
    show(expires, fresh.expires ? date(fresh.expires) : "never");
    revoke.hidden = fresh.state !== "active";
  }
  return { node: element("tr", {}, name, cells, element("td", {}, element("div", { class: "buttons" }, revoke))), update };
}

export function keysView(query, refresh) {
  const parts = fromTemplate("keys-view");
  const rows = new Rows(parts.rows, (key) => key.name, (key) => row(key, refresh));
  onPress(parts.issue, () => askToIssue(refresh));
  async function load(current) {
    const { keys, in_force: inForce } = await get("/keys");
    if (!current()) return;
    rows.show(keys);
    parts.loading.hidden = true;
    parts.table.hidden = !keys.length;
    parts.issue.hidden = !inForce;
    parts.off.hidden = inForce;
    parts.none.hidden = !inForce || keys.length > 0;
  }
  return { root: parts.root, title: "Keys", interval: 3000, load };
}
