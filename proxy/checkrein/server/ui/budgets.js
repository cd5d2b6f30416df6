// Shared budgets, and grants to them.

import { sharersAddress } from "./address.js";
import { get } from "./api.js";
import { Rows, button, element, fromTemplate, show } from "./dom.js";
import { amount, date, fromNow, isUnnamed, plural, usedOf, windowName } from "./format.js";
import { askToGrant, askToWithdraw, whose } from "./grants.js";
import { meter, tag } from "./spend.js";

const small = (...children) => element("div", { class: "quiet small" }, children);
const isBlocked = (budget) => !budget.shadow && (budget.stopped_sessions > 0 || budget.used >= budget.limit);

function row(budget, refresh) {
  const about = [!isUnnamed(budget.policy) && budget.policy, ...budget.models].filter(Boolean).join(" · ");
  const sharers = element("a", { href: sharersAddress(budget, { sort: "usd" }) }, whose(budget));
  const name = element("th", { scope: "row" }, sharers, small(about));
  const [state, spent, resets] = ["State", "Spend", "Resets"].map((label) => element("td", { "data-label": label }));
  const grant = button("Grant…", () => askToGrant(budget, refresh));
  const withdraw = button("Take back…", () => askToWithdraw(budget, refresh), "plain");

  function update(fresh) {
    const { unit, used, limit, granted, reserved, window, stopped_sessions: stopped } = (budget = fresh);
    const notes = [
      window ? windowName(window) : "in all",
      granted && `includes ${amount(unit, granted)} granted`,
      reserved && `${amount(unit, reserved)} reserved`,
    ];
    const blocked = isBlocked(budget);
    const stoppedOnes = sharersAddress(budget, { status: "stopped" });
    show(
      state,
      budget.shadow
        ? tag("shadow", "It stops nothing.")
        : element("span", { class: `badge ${blocked ? "stopped" : "ended"}` }, blocked ? "blocked" : "open"),
      stopped > 0 && small(element("a", { href: stoppedOnes }, plural(stopped, "stopped session"))),
    );
    show(
      spent,
      element("div", { class: "spend" }, usedOf(unit, used, limit)),
      meter(unit, used, limit, reserved, blocked),
      small(notes.filter(Boolean).join(" · ")),
    );
    show(resets, budget.resets ? [fromNow(budget.resets), small(date(budget.resets))] : "never");
    withdraw.hidden = !(granted > 0);
  }
  const actions = element("td", {}, element("div", { class: "buttons" }, withdraw, grant));
  return { node: element("tr", {}, name, state, spent, resets, actions), update };
}

const keyOf = ({ policy, scope, subject, window, unit }) => JSON.stringify([policy, scope, subject, window, unit]);

export function budgetsView(query, refresh) {
  const parts = fromTemplate("budgets-view");
  const rows = new Rows(parts.rows, keyOf, (budget) => row(budget, refresh));
  async function load(current) {
    const { budgets } = await get("/overview");
    if (!current()) return;
    rows.show(budgets.sort((a, b) => isBlocked(b) - isBlocked(a)));
    parts.loading.hidden = true;
    parts.table.hidden = !budgets.length;
    parts.none.hidden = budgets.length > 0;
  }
  return { root: parts.root, title: "Shared budgets", interval: 2000, load };
}
