// Reads a session's journal once, a page at a time, and keeps only the figures that the plot and the edits need.

import { element } from "./dom.js";
import { shadowTag } from "./events.js";
import { count, plural, words } from "./format.js";

const PAGE = 1000;
const MOST_EVENTS = 20_000;
const MOST_CALLS = 10_000;

export class Summary {
  calls = [];
  hasContent = false;
  #edits = new Map();
  #editedThreads = new Set();
  #skipped;
  #dropped = false;

  constructor(events) {
    this.read = this.#skipped = Math.max(events - MOST_EVENTS, 0);
  }

  /** Says whether it read anything. */
  async load(read, total, current) {
    if (this.read >= total) return total === 0;
    const events = await read(this.read, PAGE);
    if (!current() || !events.length) return false;
    for (const event of events) {
      this.hasContent ||= Boolean(event.new_messages || event.reply);
      if (event.type === "usage") this.#addUsage(event);
      else if (event.type === "edit") this.#addEdit(event);
    }
    this.read = events.at(-1).number;
    this.#dropped ||= this.calls.length > MOST_CALLS;
    this.calls = this.calls.slice(-MOST_CALLS);
    return true;
  }

  #addUsage({ call: id, tokens, estimated, result, thread }) {
    // A late report is the difference from what was charged when the call was given up for lost.
    let call = result === "late" && this.calls.findLast((earlier) => earlier.id === id);
    if (!call) {
      if (result === "late" || !tokens.total) return;
      this.calls.push((call = { id, cached: 0, input: 0, output: 0, edited: this.#editedThreads.delete(thread) }));
    }
    call.cached += tokens.cache_read;
    call.input += tokens.input - tokens.cache_read;
    call.output += tokens.output;
    call.estimated = estimated;
  }

  #addEdit({ policy, action, shadow, count: times, tokens_saved: saved, thread }) {
    const key = JSON.stringify([policy, action, shadow]);
    const sum = this.#edits.get(key) ?? { policy, action, shadow, times: 0, saved: 0 };
    this.#edits.set(key, { ...sum, times: sum.times + times, saved: sum.saved + saved });
    if (!shadow) this.#editedThreads.add(thread);
  }

  coverage(total) {
    const note = (text) => element("p", { class: "quiet small" }, text);
    if (this.read < total) return note(`Reading event ${count(this.read)} of ${count(total)}…`);
    if (this.#dropped) return note(`The plot holds the latest ${count(MOST_CALLS)} calls.`);
    return this.#skipped > 0 && note(`The plot and the edits leave out the first ${plural(this.#skipped, "event")}.`);
  }

  editList() {
    if (!this.#edits.size) return element("p", { class: "quiet" }, "No policy has edited anything.");
    const items = [...this.#edits.values()].map(({ policy, action, shadow, times, saved }) =>
      element(
        "li",
        {},
        element("strong", {}, policy),
        shadow && [" ", shadowTag()],
        element(
          "div",
          { class: "quiet small" },
          `${words(action)} × ${count(times)}`,
          saved !== 0 && ` · ${plural(Math.abs(saved), "token")} ${saved > 0 ? "cut" : "added"}`,
        ),
      ),
    );
    return element("ul", { class: "edits" }, items);
  }
}
