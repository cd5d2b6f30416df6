// Asks before an action, and for its amounts. It stands outside the views, so no live update can touch what is typed.

import { element, fromTemplate, onPress, allow, show } from "./dom.js";

const FIELDS = {
  tokens: ["Extra tokens", { type: "number", min: 0, max: 1e15, step: 1 }],
  usd: ["Extra US dollars", { type: "number", min: 0, max: 1e9, step: "any" }],
  calls: ["Extra calls", { type: "number", min: 0, max: 1e15, step: 1 }],
  duration: ["Extra time", { placeholder: "Like 15m or 2h" }],
};

function field(unit, required) {
  const [label, attributes] = FIELDS[unit];
  const input = element("input", { name: unit, autocomplete: "off", ...attributes });
  input.required = required;
  return element("label", {}, label, input);
}

function amounts(form) {
  const filled = [...form.querySelectorAll("input")].filter((input) => input.value.trim());
  return Object.fromEntries(filled.map((input) => [input.name, input.type === "number" ? +input.value : input.value]));
}

/** `act` gets the amounts by unit. If it fails, the dialog stays and says why. */
export function ask({ title, explanation, verb, units = [], required = false, act }) {
  const parts = fromTemplate("action-dialog");
  show(parts.title, title);
  show(parts.explanation, explanation);
  show(parts.confirm, verb);
  show(
    parts.fields,
    Object.keys(FIELDS)
      .filter((unit) => units.includes(unit))
      .map((unit) => field(unit, required)),
  );
  let sending = false;
  parts.form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (sending) return; // A grant that is sent twice counts twice.
    sending = true;
    allow(parts.confirm, false);
    show(parts.fault);
    try {
      await act(amounts(parts.form));
      parts.root.close();
    } catch (error) {
      const doubt = error.code === "unreachable" ? " It may have taken effect: look before you try again." : "";
      show(parts.fault, error.message + doubt);
    } finally {
      sending = false;
      allow(parts.confirm, true);
    }
  });
  onPress(parts.cancel, () => parts.root.close());
  parts.root.addEventListener("close", () => parts.root.remove());
  document.body.append(parts.root);
  parts.root.showModal();
}
