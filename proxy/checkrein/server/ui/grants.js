// Raising a limit, taking that back, and resuming a session past the limits that block it.

import { EXAMPLES, readAmount } from "./amounts.js";
import { get, post, sessionPath } from "./api.js";
import { announce, ask } from "./dialog.js";
import { amount, date, usedOf, windowName, withUnit } from "./format.js";

const NOUNS = { usd: "cost", tokens: "token", calls: "call", duration: "time" };

export function whose({ scope, subject }) {
  if (scope === "global") return "everyone";
  return subject.startsWith("key:") ? `key ${subject.slice(4)}` : `${scope} ${subject}`;
}

export function limitName(limit) {
  const { scope, unit, window, models = [] } = limit;
  const selected = models.length ? ` for ${models.join(", ")}` : "";
  if (scope === "session") return `the session's ${NOUNS[unit]} limit${selected}`;
  return `the ${NOUNS[unit]} budget of ${whose(limit)}${selected}${window ? `, ${windowName(window)}` : ""}`;
}

const identity = ({ policy, scope, subject, window }) => ({ policy, scope, subject, window: window ?? "" });
const nowIs = (limit, value) => `${limitName(limit).replace(/^t/, "T")}${limit.window ? "," : ""} is now ${value}.`;

/** With `mustFit`, it refuses an amount that leaves the limit used up. */
function grantField(limit, { required = true, mustFit = false } = {}) {
  const { unit, used, resets } = limit;
  return {
    label: `Add to ${limitName(limit)}`,
    placeholder: `Like ${EXAMPLES[unit]}`,
    required,
    read(text) {
      const value = readAmount(unit, text);
      if (mustFit && unit !== "duration" && limit.limit + value <= used) {
        throw new Error(`That leaves no room. It takes more than ${withUnit(unit, used - limit.limit)}.`);
      }
      return value;
    },
    hint(value) {
      if (value === null) return used === undefined ? "Optional" : `${usedOf(unit, used, limit.limit)} used`;
      if (unit === "duration" && used >= limit.limit) return `It may go on for ${amount(unit, value)} from now.`;
      return `The limit will be ${withUnit(unit, limit.limit + value)}${resets ? `, until ${date(resets)}` : ""}.`;
    },
  };
}

async function changeShared(action, budget, value) {
  const { budgets } = await post(`/budgets/${action}`, { ...identity(budget), [budget.unit]: value });
  return nowIs(budget, withUnit(budget.unit, budgets[0].limit));
}

const thenRefresh = (refresh, act) => (values) => act(values).finally(refresh);

export function askToGrant(budget, refresh) {
  ask({
    title: `Grant more to ${whose(budget)}?`,
    explanation: budget.resets ? "The grant lasts until the budget resets." : "The grant lasts for good.",
    verb: "Grant",
    fields: [grantField(budget)],
    act: thenRefresh(refresh, ([value]) => changeShared("grant", budget, value)),
  });
}

export function askToWithdraw(budget, refresh) {
  const { unit, granted, limit } = budget;
  ask({
    title: `Take back the ${withUnit(unit, granted)} granted to ${whose(budget)}?`,
    explanation: `The limit will be ${withUnit(unit, limit - granted)}. What was spent stays spent.`,
    verb: "Take back",
    act: thenRefresh(refresh, () => changeShared("withdraw", budget, granted)),
  });
}

const ownLimitsNow = (session, units) =>
  units
    .filter((unit) => unit in session.limits)
    .map((unit) => nowIs({ scope: "session", unit }, withUnit(unit, session.limits[unit])));

export function askToWithdrawOwn({ id, granted }, refresh) {
  const all = Object.entries(granted).map(([unit, value]) => withUnit(unit, value));
  ask({
    title: `Take back the ${all.join(" and ")} granted to this session?`,
    explanation: "Its limits will be those of the configuration again. What was spent stays spent.",
    verb: "Take back",
    act: thenRefresh(refresh, async () => {
      const session = await post(`${sessionPath(id)}/withdraw`, granted);
      return ["Taken back.", ...ownLimitsNow(session, Object.keys(granted))].join(" ");
    }),
  });
}

/** One grant raises all of a session's own limits in its unit, so only the lowest of them is asked for. */
function limitsToRaise(blockers) {
  const own = blockers.filter(({ scope }) => scope === "session").sort((a, b) => a.limit - a.used - (b.limit - b.used));
  return blockers.filter((each) => each.scope !== "session" || own.find(({ unit }) => unit === each.unit) === each);
}

export async function askToResume(id, refresh) {
  let session;
  try {
    session = await get(sessionPath(id));
  } catch (error) {
    return announce(error.message);
  }
  const isBlocked = session.blockers.length > 0;
  const limits = isBlocked
    ? limitsToRaise(session.blockers)
    : Object.entries(session.limits).map(([unit, limit]) => ({ scope: "session", unit, limit }));
  const isWaiting = session.pauses.some((pause) => pause.is_stop);
  const granted = new Map(); // If a later step fails, trying again must not repeat these.

  async function resume(values) {
    const own = {};
    for (const [index, limit] of limits.entries()) {
      if (!values[index] || granted.has(limit)) continue;
      if (limit.scope === "session") own[limit.unit] = values[index];
      else granted.set(limit, await changeShared("grant", limit, values[index]));
    }
    const resumed = await post(`${sessionPath(id)}/resume`, own);
    const [blocker] = isWaiting ? [] : resumed.blockers;
    const outcome = blocker ? `It is still blocked by ${limitName(blocker)}.` : "Resumed.";
    return [outcome, ...granted.values(), ...ownLimitsNow(resumed, Object.keys(own))].join(" ");
  }

  ask({
    title: "Resume this session?",
    explanation: [
      isBlocked && "It can't go on without more room. ",
      limits.some(({ scope }) => scope !== "session") && "A grant to a shared budget is open to all who share it. ",
      isWaiting ? "The call that waits goes on at once." : "This does not restart an agent that has exited.",
    ],
    verb: isBlocked ? "Grant and resume" : "Resume",
    fields: limits.map((limit) => grantField(limit, { required: isBlocked, mustFit: isBlocked })),
    act: thenRefresh(refresh, resume),
  });
}
