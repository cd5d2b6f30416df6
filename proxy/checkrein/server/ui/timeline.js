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

  async load(read, total, current) {
    const list = this.#parts.events;
    this.#total = total;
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
