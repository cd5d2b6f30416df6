// Signs in, picks the view that the address names, and keeps it fresh.
//
// A view is {root, title, interval, load}. `load(current)` fetches and draws. It draws nothing once `current()` is
// false, and returns true if it has more to fetch at once.

import { ApiError, get, token } from "./api.js";
import { budgetsView } from "./budgets.js";
import { show } from "./dom.js";
import { sessionView } from "./session.js";
import { sessionsView } from "./sessions.js";

const LONGEST_PAUSE_MS = 15_000;
const TROUBLES = {
  unreachable: ["Proxy down", (error) => error.message],
  store_unavailable: ["Store down", () => "The proxy is up, but can't reach its store. Budgeted calls are refused."],
};

const byId = (id) => document.getElementById(id);

let view = null;
let list = null; // Outlives a visit to a session, so that going back finds the same page.
let timer;
let round = 0;

function showConnection(label, trouble) {
  show(byId("connection"), label);
  show(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const current = () => mine === round;
  if (!view) return;
  const began = performance.now();
  let pause = view.interval;
  try {
    const more = await view.load(current);
    if (!current()) return;
    showConnection("Live");
    // A costly search is repeated less often: the proxy has agents to serve.
    pause = more ? 0 : Math.min(Math.max(pause, 4 * (performance.now() - began)), LONGEST_PAUSE_MS);
  } catch (error) {
    if (!current()) return;
    if (error.code === "invalid_admin_token") return signOut("The proxy no longer accepts this admin token.");
    if (!(error instanceof ApiError)) reportError(error);
    const [label, explain] = TROUBLES[error.code] ?? ["Not updating", () => error.message];
    showConnection(label, `${explain(error)} What you see may be out of date; this page keeps trying.`);
  }
  timer = setTimeout(() => document.hidden || refresh(), pause);
}

function route() {
  document.querySelector("dialog")?.close();
  const signedIn = Boolean(token.get());
  byId("sign-in").hidden = signedIn;
  byId("navigation").hidden = byId("sign-out").hidden = !signedIn;
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const query = new URLSearchParams(search);
  if (!signedIn) view = list = null;
  else if (path === "/budgets") view = budgetsView(refresh);
  else if (path === "/session" && query.get("id")) view = sessionView(query.get("id"), list?.address(), refresh);
  else view = list = list?.shows(query) ? list : sessionsView(query, refresh);

  byId("to-budgets").setAttribute("aria-current", path === "/budgets" && "page");
  byId("to-sessions").setAttribute("aria-current", path !== "/budgets" && "page");
  document.title = `${view?.title ?? "Sign in"} · checkrein`;
  byId("view").replaceChildren(view?.root ?? "");
  (view?.root.querySelector("h1") ?? byId("token")).focus();
  refresh();
}

function signOut(why) {
  token.forget();
  showConnection();
  show(byId("refusal"), why);
  route();
}

async function signIn(event) {
  event.preventDefault();
  const secret = byId("token").value.trim();
  show(byId("refusal"));
  try {
    await get("/sessions", { limit: 1 }, secret);
  } catch (error) {
    // The proxy looks at the token before it looks in the store.
    if (error.code !== "store_unavailable") {
      const wrong = error.code === "invalid_admin_token";
      show(byId("refusal"), wrong ? "That is not this proxy's admin token." : error.message);
      return byId("token").select();
    }
  }
  token.set(secret);
  byId("token").value = "";
  route();
}

byId("sign-in").addEventListener("submit", signIn);
byId("sign-out").addEventListener("click", () => signOut());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", route);
route();
