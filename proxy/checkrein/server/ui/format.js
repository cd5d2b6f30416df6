// Figures and times, in words. Figures are written as the proxy writes them in a stop's text.

import { element } from "./dom.js";

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const exact = new Intl.NumberFormat("en-US", { maximumFractionDigits: 6 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const dollars = (digits) => new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", ...digits });
const cents = dollars({});
const fraction = (digits) => dollars({ minimumFractionDigits: 2, maximumFractionDigits: digits });
const fractions = Array.from({ length: 11 }, (_, extra) => fraction(2 + extra));
const minute = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const calendar = new Intl.DateTimeFormat(undefined, { ...minute, year: "numeric", timeZoneName: "short" });
const clock = new Intl.DateTimeFormat(undefined, { ...minute, second: "2-digit" });
const BUDGET_UNITS = new Map([
  ["cost_budget_exceeded", "usd"],
  ["token_budget_exceeded", "tokens"],
  ["call_budget_exceeded", "calls"],
  ["time_budget_exceeded", "duration"],
]);
const WINDOWS = { s: "second", m: "minute", h: "hour", d: "day", w: "week", mo: "month" };

export const count = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (share) => `${count(100 * share)}%`;

/** Under a dollar it has two significant digits: a cheap call must not look free, or like another. */
export function usd(value) {
  if (!value || Math.abs(value) >= 1) return cents.format(value);
  return fractions[Math.min(-Math.floor(Math.log10(Math.abs(value))) - 1, 10)].format(value);
}

/** In its two largest units. */
export function duration(seconds) {
  const all = Math.max(Math.round(seconds), 0);
  const parts = [
    [all / 86_400, "d"],
    [(all / 3_600) % 24, "h"],
    [(all / 60) % 60, "m"],
    [all % 60, "s"],
  ];
  const first = parts.findIndex(([value]) => value >= 1);
  if (first < 0) return "0s";
  const shown = parts.slice(first, first + 2).filter(([value]) => value >= 1);
  return shown.map(([value, unit]) => Math.floor(value) + unit).join(" ");
}

export const amount = (unit, value) => (({ usd, duration })[unit] ?? count)(value);

export const withUnit = (unit, value) =>
  unit === "tokens" || unit === "calls" ? plural(value, unit.slice(0, -1)) : pair(unit, 0, value)[1];

/** Spend and its limit, which is never rounded. They look the same only if they are. */
export function pair(unit, used, limit) {
  if (unit !== "usd") return [amount(unit, used), amount(unit, limit)];
  const exactly = fractions[6].format;
  const isRounded = usd(limit) !== exactly(limit);
  return [isRounded || usd(used) === usd(limit) ? exactly(used) : usd(used), exactly(limit)];
}

export const usedOf = (unit, used, limit) =>
  pair(unit, used, limit).join(" of ") + (unit === "tokens" || unit === "calls" ? ` ${unit}` : "");

/** A stop's figures. Those of a budget have its unit. */
export function figures(reason, values) {
  const unit = BUDGET_UNITS.get(reason);
  if (unit && "used" in values && "limit" in values) return `${usedOf(unit, values.used, values.limit)} used`;
  return Object.entries(values)
    .map(([name, value]) => `${words(name)} ${exact.format(value)}`)
    .join(" · ");
}

export function windowName(window) {
  const [, number, unit] = window.match(/^(\d+)(\D+)$/);
  return number === "1" ? `per ${WINDOWS[unit]}` : `per ${number} ${WINDOWS[unit]}s`;
}

// Entries of `policies` that have no `name` are called budget, budget#2 and so on.
export const isUnnamed = (policy) => /^budget$|#\d+$/.test(policy);

export function policyName(policy) {
  const [, kind, number] = policy.match(/^(.+)#(\d+)$/s) ?? [];
  const ending = { one: "st", two: "nd", few: "rd" }[new Intl.PluralRules("en", { type: "ordinal" }).select(number)];
  return kind ? `the ${number}${ending ?? "th"} ${kind} policy` : policy;
}

export const words = (name) => name.replaceAll("_", " ");
export const date = (moment) => calendar.format(new Date(moment));

const time = (moment, text) => element("time", { datetime: moment, title: date(moment) }, text);
const roughly = (seconds) => duration(Math.floor(seconds / 60) * 60);

export const dayAndTime = (moment) => time(moment, clock.format(new Date(moment)));

export function ago(moment) {
  const seconds = (Date.now() - Date.parse(moment)) / 1000;
  return time(moment, seconds < 60 ? "just now" : `${roughly(seconds)} ago`);
}

export function fromNow(moment) {
  const seconds = (Date.parse(moment) - Date.now()) / 1000;
  return time(moment, seconds < 60 ? "within a minute" : `in ${roughly(seconds)}`);
}
