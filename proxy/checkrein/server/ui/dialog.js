// Asks before an action, and for its values. It stands outside the views, so no live update can touch what is typed.

import { element, fromTemplate, onPress, allow, show } from "./dom.js";

const ANNOUNCEMENT_MS = 12_000;
let announcementTimer;

/** Says what an action did, or why it failed. */
export function announce(text) {
  const node = document.getElementById("announcement");
  show(node, text);
  clearTimeout(announcementTimer);
  announcementTimer = setTimeout(() => show(node), ANNOUNCEMENT_MS);
}

/** `read(text)` gives the value or throws. `hint(value)` says what it would do, and gets null until there is one. */
function field({ label, placeholder = "", required = false, read = (text) => text, hint = () => "" }, index) {
  const note = element("p", { id: `hint-${index}`, class: "quiet small" }, hint(null));
  const input = element("input", { placeholder, autocomplete: "off", "aria-describedby": note.id });
  input.required = required;
  const value = () => (input.value.trim() || required ? read(input.value.trim()) : null);
  input.addEventListener("input", () => {
    try {
      show(note, hint(input.value.trim() ? value() : null));
    } catch (error) {
      show(note, error.message);
    }
  });
  return { node: element("div", {}, element("label", {}, label, input), note), value };
}

/**
 * `act` gets the fields' values, in order. If it fails, the dialog stays and says why. It returns a sentence to
 * announce, or an element to show in place of the fields.
 */
export function ask({ title, explanation, verb, fields = [], act }) {
  const parts = fromTemplate("action-dialog");
  const inputs = fields.map(field);
  show(parts.title, title);
  show(parts.explanation, explanation);
  show(parts.confirm, verb);
  parts.fields.append(...inputs.map(({ node }) => node));
  let sending = false;

  // A request can't be called back, so nothing offers to cancel one. A grant that is sent twice counts twice.
  function setSending(value) {
    sending = value;
    allow(parts.confirm, !value);
    allow(parts.cancel, !value);
    show(parts.confirm, value ? "Sending…" : verb);
  }

  function finish(result) {
    if (!(result instanceof Node)) {
      parts.root.close();
      return announce(result);
    }
    parts.explanation.remove();
    parts.confirm.remove();
    parts.fields.replaceChildren(result);
    show(parts.cancel, "Done");
    parts.cancel.focus();
  }

  parts.form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (sending) return;
    setSending(true);
    show(parts.fault);
    try {
      finish(await act(inputs.map(({ value }) => value())));
    } catch (error) {
      const doubt = error.code === "unreachable" ? " It may have taken effect: look before you try again." : "";
      if (parts.root.open) show(parts.fault, error.message + doubt);
      else announce(error.message + doubt);
    } finally {
      setSending(false);
    }
  });
  onPress(parts.cancel, () => parts.root.close());
  parts.root.addEventListener("keydown", (event) => sending && event.key === "Escape" && event.preventDefault());
  parts.root.addEventListener("cancel", (event) => sending && event.preventDefault());
  parts.root.addEventListener("close", () => parts.root.remove());
  document.body.append(parts.root);
  parts.root.showModal();
}
