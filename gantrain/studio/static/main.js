// Mounts the screen that the address names.
//
// A screen is `async (root, signal) => update`. `signal` aborts when the screen is left. `update`,
// if there is one, is called when the address changes, and returns false to be mounted afresh.

import { dotted, failure, h, iconButton, loading } from "./dom.js";
import { showJobs } from "./jobs.js";
import { address, href, onNavigate } from "./router.js";
import collect from "./screens/collect.js";
import compare from "./screens/compare.js";
import draw from "./screens/draw.js";
import explore from "./screens/explore.js";
import run from "./screens/run.js";
import runs from "./screens/runs.js";

const SCREENS = new Map(Object.entries({ runs, run, compare, explore, draw, collect }));
const main = document.querySelector("main");
let mounted = null;

async function render() {
  const name = SCREENS.has(address.screen) ? address.screen : "runs";
  markSection(name);
  if (mounted?.name === name && mounted.update?.()) return;

  // Choosing another run mounts the screen afresh, and the chooser must keep the focus.
  const chooser = document.activeElement.closest("select")?.ariaLabel;
  mounted?.controller.abort();
  const screen = (mounted = { name, controller: new AbortController() });
  const root = h("div", { class: `screen ${name}` }, loading("Loading…"));
  main.replaceChildren(root);
  scrollTo(0, 0);
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
  try {
    screen.update = await SCREENS.get(name)(root, screen.controller.signal);
    [...root.querySelectorAll("select")].find((select) => select.ariaLabel === chooser)?.focus();
  } catch (error) {
    if (!screen.controller.signal.aborted) root.replaceChildren(failure(error, render));
  }
}

function markSection(name) {
  const section = { run: "runs", compare: "runs", draw: "explore" }[name] ?? name;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
    if (link.ariaCurrent)
      document.title = dotted(address.params.run, link.textContent, "gantrain studio");
    // The Explore tab leads back to where one was.
    if (link.ariaCurrent && name === "explore") link.href = href(name, address.params);
  }
}

function toggleTheme() {
  const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const [system, other] = isDark ? ["dark", "light"] : ["light", "dark"];
  localStorage.theme = (localStorage.theme || system) === system ? other : "";
  document.documentElement.dataset.theme = localStorage.theme;
}

document.documentElement.dataset.theme = localStorage.theme ?? "";
document.querySelector(".top").append(iconButton("theme", "Light or dark", toggleTheme));
// A photograph that is dropped on another screen must not replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
onNavigate(render);
render();
showJobs();
