// Builds and updates the page. Strings only ever become text nodes, so nothing that an agent sends can be markup.

const present = (children) => children.flat(Infinity).filter(Boolean);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

export const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A copy of a template: its `root`, and each element that has a `data-part`, under that name. */
export function fromTemplate(id) {
  const root = document.getElementById(id).content.firstElementChild.cloneNode(true);
  const parts = [...root.querySelectorAll("[data-part]")].map((node) => [node.dataset.part, node]);
  return { root, ...Object.fromEntries(parts) };
}

/** Leaves alone what has not changed, so that a selection outlives an update and a screen reader does not repeat. */
export function show(parent, ...children) {
  const fresh = element("div", {}, children).childNodes;
  const old = parent.childNodes;
  if (fresh.length !== old.length) return parent.replaceChildren(...fresh);
  [...fresh].forEach((node, index) => node.isEqualNode(old[index]) || old[index].replaceWith(node));
}

/** `disabled` would drop the focus of someone who has just paged to the end. */
export const allow = (button, allowed) => button.setAttribute("aria-disabled", !allowed);

export function onPress(button, action) {
  button.addEventListener("click", () => button.getAttribute("aria-disabled") === "true" || action());
}

export function button(label, action, kind = "") {
  const node = element("button", { type: "button", class: kind }, label);
  onPress(node, action);
  return node;
}

export const quiet = (text) => element("p", { class: "quiet small" }, text);

export const tile = (label, figure, ...notes) =>
  element(
    "section",
    { class: "card", "aria-label": label },
    element("h2", {}, label),
    element("div", { class: "headline" }, figure),
    notes.filter(Boolean).map((note) => quiet(note)),
  );

/** A small table to read. The columns after the first `names` hold figures. */
export function table(label, headings, rows, names = 1) {
  const line = (tag) => (cells) =>
    element(
      "tr",
      {},
      cells.map((cell, index) => element(tag, index < names ? {} : { class: "number" }, cell)),
    );
  return element(
    "table",
    { class: "figures", "aria-label": label, "data-names": names },
    element("thead", {}, line("th")(headings)),
    element("tbody", {}, rows.map(line("td"))),
  );
}

/** Rows that keep their elements, and so their focus, between updates. `create(item)` gives `{node, update}`. */
export class Rows {
  #rows = new Map();

  constructor(parent, keyOf, create, { keepsFocused = true } = {}) {
    Object.assign(this, { parent, keyOf, create, keepsFocused });
  }

  show(items) {
    const wanted = new Map(items.map((item) => [this.keyOf(item), item]));
    for (const [key, { node }] of this.#rows) {
      // A row that newer ones have pushed off the page stays for as long as it has the focus.
      if (wanted.has(key) || (this.keepsFocused && node.contains(document.activeElement))) continue;
      node.remove();
      this.#rows.delete(key);
    }
    let next = this.parent.firstChild;
    for (const [key, item] of wanted) {
      if (!this.#rows.has(key)) this.#rows.set(key, this.create(item));
      const { node, update } = this.#rows.get(key);
      update(item);
      if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
      else this.parent.insertBefore(node, next);
    }
  }
}
