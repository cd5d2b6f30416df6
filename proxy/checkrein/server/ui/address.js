// The page's addresses. All that a view shows is chosen by its address, so a reload, Back and a link keep the place.

export function addressOf(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return `#/${path}?${new URLSearchParams(pairs.filter(([, value]) => value))}`.replace(/\?$/, "");
}

export const sessionAddress = (id, event) => addressOf("session", { id, event });

/** For a change that Back should not have to step through, such as each letter of a search. */
export function replaceAddress(address) {
  history.replaceState({ scroll: scrollY }, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** The sessions of whoever shares a budget. A caller in no team is a team of its own, named `key:NAME`. */
export function sharersAddress({ scope, subject }, query) {
  const name = subject.replace(/ \(shadow\)$/, "");
  const key = scope === "key" ? name : name.match(/^key:(.*)/s)?.[1];
  const chosen = scope === "global" || key === "default" ? {} : key ? { key } : { team: name };
  return addressOf("sessions", { ...chosen, ...query });
}
