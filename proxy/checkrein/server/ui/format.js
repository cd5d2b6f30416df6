// Figures and times, in words. Figures are written as the proxy writes them in a stop's text.

import { element } from "./dom.js";

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const exact = new Intl.NumberFormat("en-US", { maximumFractionDigits: 6 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 2 });
const dollars = (digits) => new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", ...digits });
const cents = dollars({});
const fractions = dollars({ maximumSignificantDigits: 2 });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const count = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** A cheap call must not look free. */
export const usd = (value) => (value && Math.abs(value) < 0.01 ? fractions : cents).format(value);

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
  unit === "tokens" || unit === "calls" ? plural(value, unit.slice(0, -1)) : amount(unit, value);

export const figures = (values) =>
  Object.entries(values)
    .map(([name, value]) => `${name} ${exact.format(value)}`)
    .join(" · ");

export const words = (name) => name.replaceAll("_", " ");
export const date = (moment) => calendar.format(new Date(moment));

const time = (moment, text) => element("time", { datetime: moment, title: date(moment) }, text);
const roughly = (seconds) => duration(Math.floor(seconds / 60) * 60);

export const timeOfDay = (moment) => time(moment, clock.format(new Date(moment)));

export function ago(moment) {
  const seconds = (Date.now() - Date.parse(moment)) / 1000;
  return time(moment, seconds < 60 ? "just now" : `${roughly(seconds)} ago`);
}

export function fromNow(moment) {
  const seconds = (Date.parse(moment) - Date.now()) / 1000;
  return time(moment, seconds < 60 ? "within a minute" : `in ${roughly(seconds)}`);
}
