// Reads the amounts that an operator types. What could mean two things, such as 20,50, is refused.

const SECONDS = { w: 604_800, d: 86_400, h: 3_600, m: 60, s: 1 };

function whole(text) {
  const found = text.match(/^(\d{1,15}|\d{1,3}(?:,\d{3}){1,4})\s*([kM]?)$/);
  if (!found) throw new Error(`"${text}" is not a whole number. Write it like 50, 200,000 or 200k.`);
  return Number(found[1].replaceAll(",", "")) * ({ k: 1e3, M: 1e6 }[found[2]] ?? 1);
}

function usd(text) {
  const found = text.match(/^\$?(\d{1,9}(?:\.\d{1,6})?|\.\d{1,6})$/);
  if (!found) throw new Error(`"${text}" is not an amount of dollars. Write it like 20.50, with no comma.`);
  return Number(found[1]);
}

function duration(text) {
  const part = /(\d{1,6}(?:\.\d+)?) ?([wdhms]) ?/g;
  if (text.replace(part, "")) throw new Error(`"${text}" is not a duration. Write it like 15m or 2h.`);
  return [...text.matchAll(part)].reduce((sum, [, number, unit]) => sum + number * SECONDS[unit], 0);
}

export const EXAMPLES = { usd: "5.00", tokens: "200k", calls: "50", duration: "2h" };

export function readAmount(unit, text) {
  const value = ({ usd, duration }[unit] ?? whole)(text);
  if (!(value > 0)) throw new Error("It must be more than 0.");
  return value;
}
