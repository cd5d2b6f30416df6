// Shared budgets, and grants to them.

import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { Rows, element, fromTemplate, onPress, show } from "./dom.js";
import { amount, date, fromNow, withUnit } from "./format.js";
import { meter } from "./spend.js";

const whose = ({ scope, subject }) => (scope === "global" || !subject ? "everyone" : `${scope} ${subject}`);
const small = (text) => text && element("div", { class: "quiet small" }, text);

function askToGrant(budget, done) {
  const { policy, scope, subject, window, unit, used, limit, resets } = budget;
  ask({
    title: `Grant more to ${whose(budget)}?`,
    explanation:
      `${amount(unit, used)} of ${withUnit(unit, limit)} used. ` +
      (resets ? `The grant lasts until the budget resets, on ${date(resets)}.` : "The grant lasts for good."),
    verb: "Grant",
    units: [unit],
    required: true,
    act(amounts) {
      if (!amounts[unit]) throw new Error("A grant must be more than 0.");
      return post("/budgets/grant", { policy, scope, subject, window: window ?? "", ...amounts }).then(done);
    },
  });
}

function row(budget, refresh) {
  const name = element("th", { scope: "row" }, whose(budget), small(budget.policy));
  const window = element("td", { "data-label": "Window" }, budget.window ?? "none");
  const [spent, resets] = ["Spend", "Resets"].map((label) => element("td", { "data-label": label }));
  const grant = element(
    "button",
    { type: "button", "aria-label": `Grant ${budget.unit} to ${whose(budget)}` },
    "Grant…",
  );
  onPress(grant, () => askToGrant(budget, refresh));
  function update(fresh) {
    const { unit, used, limit, granted, reserved } = (budget = fresh);
    const notes = [
      granted && `includes ${amount(unit, granted)} granted`,
      reserved && `${amount(unit, reserved)} reserved`,
    ];
    show(
      spent,
      element(
        "div",
        { class: "spend" },
        amount(unit, used),
        element("span", { class: "quiet" }, ` of ${withUnit(unit, limit)}`),
      ),
      meter(unit, used, limit, reserved),
      small(notes.filter(Boolean).join(" · ")),
    );
    show(resets, budget.resets ? [fromNow(budget.resets), small(date(budget.resets))] : "never");
  }
  return { node: element("tr", {}, name, window, spent, resets, element("td", {}, grant)), update };
}

const keyOf = ({ policy, scope, subject, window, unit }) => JSON.stringify([policy, scope, subject, window, unit]);

export function budgetsView(refresh) {
  const parts = fromTemplate("budgets-view");
  const rows = new Rows(parts.rows, keyOf, (budget) => row(budget, refresh));
  async function load(current) {
    const { budgets } = await get("/budgets");
    if (!current()) return;
    rows.show(budgets);
    parts.loading.hidden = true;
    parts.table.hidden = !budgets.length;
    parts.none.hidden = budgets.length > 0;
  }
  return { root: parts.root, title: "Shared budgets", interval: 2000, load };
}
