// Calls that wait for a person, each with its buttons.

import { sessionAddress } from "./address.js";
import { post, sessionPath } from "./api.js";
import { announce } from "./dialog.js";
import { Rows, allow, button, element, show } from "./dom.js";
import { ago, fromNow, policyName, words } from "./format.js";
import { askToResume } from "./grants.js";

function card({ session, pause }, refresh, named) {
  const answer = (action, said) => async () => {
    for (const each of buttons) allow(each, false);
    try {
      await post(`${sessionPath(session)}/${action}`, { pause: pause.id });
      announce(said);
    } catch (error) {
      announce(error.message);
      for (const each of buttons) allow(each, true);
    }
    refresh();
  };
  const goOn = pause.reason.endsWith("_budget_exceeded")
    ? () => askToResume(session, refresh)
    : answer("approve", "The run goes on.");
  const buttons = pause.is_stop
    ? [button("Let it go on", goOn, "primary"), button("End the run", answer("deny", "The run is stopped."), "danger")]
    : [button("Approve", answer("approve", "Approved."), "primary"), button("Deny", answer("deny", "Denied."), "danger")];
  const times = element("p", { class: "small" });
  const node = element(
    "div",
    { class: "notice waiting", role: "group", "aria-label": `Waiting call of ${session}` },
    element(
      "div",
      {},
      element("strong", {}, pause.is_stop ? "A call waits before its run is stopped" : "A call waits for approval"),
      named && [" in ", element("a", { href: sessionAddress(session) }, session)],
      element("pre", { tabindex: 0 }, pause.detail),
      times,
    ),
    element("div", { class: "buttons" }, buttons),
  );
  const about = `${words(pause.reason)} · by ${policyName(pause.policy)} · asked `;
  return { node, update: () => show(times, about, ago(pause.since), " · the wait ends ", fromNow(pause.until)) };
}

/** Returns a function that shows the pauses of some sessions. With `named`, each links to its session. */
export function pauseList(parent, refresh, named = false) {
  const keyOf = ({ session, pause }) => JSON.stringify([session, pause.id, pause.since]);
  const rows = new Rows(parent, keyOf, (item) => card(item, refresh, named), { keepsFocused: false });
  return (sessions) => rows.show(sessions.flatMap(({ id, pauses }) => pauses.map((pause) => ({ session: id, pause }))));
}
