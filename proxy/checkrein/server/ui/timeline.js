// A window on a session's journal, newest first. It follows the end until someone pages back or reads in it.

import { allow, onPress, show } from "./dom.js";
import { eventRow } from "./events.js";
import { count } from "./format.js";

const WINDOW = 100;

export class Timeline {
  #parts;
  #total = 0;
  #end = null; // The last event wanted; null follows the journal.
  #first = 1; // The events on the page are #first to #last.
  #last = 0;
  #sought = null; // The event to scroll to, once it is on the page.

  constructor(parts, refresh) {
    this.#parts = parts;
    const turn = (button, end) =>
      onPress(button, () => {
        const wanted = Math.max(end(), WINDOW);
        this.reset();
        this.#end = wanted < this.#total ? wanted : null;
        refresh();
      });
    const end = () => this.#end ?? this.#total;
    turn(parts.newest, () => Infinity);
    turn(parts.newer, () => end() + WINDOW);
    turn(parts.older, () => end() - WINDOW);
    turn(parts.oldest, () => 0);
  }

  /** The rows stay until others have come, so that the page does not jump. */
  reset() {
    [this.#end, this.#first, this.#last] = [null, 1, 0];
  }

  goTo(event) {
    this.#sought = event;
    if (event >= this.#first && event <= this.#last) return;
    this.reset();
    this.#end = Math.max(event + WINDOW / 2, WINDOW);
  }

  reveal() {
    if (this.#sought === null) return;
    const rows = [...this.#parts.events.children];
    const found = rows.find((row) => row.value === this.#sought);
    this.#sought = null;
    for (const row of rows) row.classList.toggle("sought", row === found);
    found?.querySelector("details")?.setAttribute("open", "");
    found?.focus({ preventScroll: true });
    found?.scrollIntoView({ block: "center" });
  }

  /** Calls get their numbers as they are settled, which may be after their rows were drawn. */
  number(callById) {
    for (const cell of this.#parts.events.querySelectorAll(".call:empty")) {
      const call = callById(cell.dataset.call);
      if (call) cell.append(`Call ${count(call.number)}`);
    }
  }

  async load(read, total, current) {
    const list = this.#parts.events;
    this.#total = total;
    if (this.#end >= total) this.#end = null;
    if (this.#end === null && this.#wouldDropWhatIsRead(total)) this.#end = this.#last;
    const end = this.#end ?? total;
    const after = Math.max(end - WINDOW, this.#last);
    if (after < end) {
      const events = await read(after, end - after);
      if (!current()) return;
      if (!this.#last) list.replaceChildren();
      list.prepend(...events.map(eventRow).reverse());
      this.#last = after + events.length;
      while (list.children.length > Math.min(WINDOW, this.#last)) list.lastChild.remove();
      this.#first = this.#last - list.children.length + 1;
    }
    show(this.#parts.place, total > 0 && `Events ${count(this.#first)} to ${count(this.#last)} of ${count(total)}`);
    for (const name of ["newest", "newer", "older", "oldest"]) {
      this.#parts[name].hidden = total <= WINDOW;
      allow(this.#parts[name], name.startsWith("new") ? this.#end !== null : this.#first > 1);
    }
  }

  #wouldDropWhatIsRead(total) {
    if (!this.#last) return false;
    const leaving = [...this.#parts.events.children].filter((row) => row.value <= total - WINDOW);
    return leaving.some((row) => row.contains(document.activeElement) || row.querySelector("details[open]"));
  }
}
