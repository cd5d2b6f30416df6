// Reads a session's journal once, a page at a time, and keeps only the figures of its calls and edits.

import { sessionAddress } from "./address.js";
import { element, quiet, table } from "./dom.js";
import { shadowTag } from "./events.js";
import { count, plural, policyName, usd, words } from "./format.js";

const PAGE = 1000;

export class Summary {
  /** In the order that they were settled, which gives them the numbers that `sessions show` does. */
  calls = [];
  read = 0;
  #byId = new Map();
  #models = new Map();
  #edits = new Map();
  #editedThreads = new Set();

  callById = (id) => this.#byId.get(id);

  async load(read, total, current) {
    if (this.read >= total) return;
    const events = await read(this.read, PAGE);
    if (!current() || !events.length) return;
    for (const event of events) {
      if (event.type === "usage") this.#addUsage(event);
      else if (event.type === "edit") this.#addEdit(event);
    }
    this.read = events.at(-1).number;
  }

  #addUsage({ call: id, number: event, model, tokens, usd: cost, calls, estimated, result, thread }) {
    // A late report is the difference from what was charged when the call was given up for lost.
    let call = this.#byId.get(id);
    if (result !== "late") {
      const edited = this.#editedThreads.delete(thread);
      call = { number: this.calls.length + 1, event, cached: 0, input: 0, output: 0, usd: 0, edited };
      this.calls.push(call);
      this.#byId.set(id, call);
    }
    const sum = this.#models.get(model) ?? { calls: 0, usd: 0 };
    if (calls || cost) this.#models.set(model, { calls: sum.calls + calls, usd: sum.usd + cost });
    if (!call) return;
    call.cached += tokens.cache_read;
    call.input += tokens.input - tokens.cache_read;
    call.output += tokens.output;
    call.usd += cost;
    call.estimated = estimated;
  }

  #addEdit({ number: event, policy, action, shadow, count: times, tokens_saved: saved, thread }) {
    const key = JSON.stringify([policy, action, shadow]);
    const sum = this.#edits.get(key) ?? { policy, action, shadow, times: 0, saved: 0 };
    this.#edits.set(key, { ...sum, event, times: sum.times + times, saved: sum.saved + saved });
    if (!shadow) this.#editedThreads.add(thread);
  }

  modelList() {
    const rows = [...this.#models].sort((a, b) => b[1].usd - a[1].usd);
    const cells = ([model, sum]) => [model || "no model", count(sum.calls), usd(sum.usd)];
    return rows.length > 1 && table("Models", ["Model", "Calls", "Cost"], rows.map(cells));
  }

  editList(id) {
    if (!this.#edits.size) return quiet("No policy has edited anything.");
    const items = [...this.#edits.values()].map(({ event, policy, action, shadow, times, saved }) =>
      element(
        "li",
        {},
        element("a", { href: sessionAddress(id, event), title: "Show the latest" }, policyName(policy)),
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
