// The periods of a report: whole days in UTC, written as 2026-12-24.

const DAY_MS = 86_400_000;
const MOST_DAILY_BARS = 92;
const MOST_MONTHS = 240;

export const addDays = (day, days) => new Date(Date.parse(day) + days * DAY_MS).toISOString().slice(0, 10);

const firstOfMonth = (day) => `${day.slice(0, 7)}-01`;

/** The first and last day of a named period. */
export function period(name) {
  const today = new Date().toISOString().slice(0, 10);
  const endOfLastMonth = addDays(firstOfMonth(today), -1);
  const periods = new Map([
    ["today", [today, today]],
    ["yesterday", [addDays(today, -1), addDays(today, -1)]],
    ["30d", [addDays(today, -29), today]],
    ["month", [firstOfMonth(today), today]],
    ["last-month", [firstOfMonth(endOfLastMonth), endOfLastMonth]],
    ["year", [firstOfMonth(addDays(today, -335)), today]],
  ]);
  return periods.get(name) ?? [addDays(today, -6), today];
}

const length = (since, until) => (Date.parse(until) - Date.parse(since)) / DAY_MS + 1;

export const stepOf = (since, until) => (length(since, until) > MOST_DAILY_BARS ? "month" : "day");

const utc = (options) => new Intl.DateTimeFormat("en-US", { timeZone: "UTC", ...options });
const LABELS = { day: utc({ month: "short", day: "numeric" }), month: utc({ month: "short", year: "numeric" }) };

/**
 * Each day or month of a period, with its name in a report, its label, and its own first and last day.
 * A period too long to draw begins at `firstWithSpend`, which is such a name.
 */
export function steps(since, until, firstWithSpend) {
  const step = stepOf(since, until);
  const start = length(since, until) > 30 * MOST_MONTHS ? [since, `${firstWithSpend}-01`].sort()[1] : since;
  const all = [];
  for (let first = start; first <= until && all.length < MOST_MONTHS; first = addDays(all.at(-1).until, 1)) {
    const last = step === "day" ? first : addDays(firstOfMonth(addDays(firstOfMonth(first), 31)), -1);
    const name = step === "day" ? first : first.slice(0, 7);
    all.push({ name, label: LABELS[step].format(new Date(first)), since: first, until: last < until ? last : until });
  }
  return all;
}

export const periodName = (since, until) =>
  `${utc({ dateStyle: "medium" }).formatRange(new Date(since), new Date(until))}, in UTC days`;
