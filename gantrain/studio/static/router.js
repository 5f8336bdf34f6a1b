// The address holds the view: #/explore?run=flowers&seed=5.

import { query } from "./api.js";

const REPLACE_DELAY_MS = 150; // Browsers refuse history updates as frequent as a slider's.

export const address = parse();
let listener = () => {};
let pendingReplace = null;

function parse() {
  const [, screen, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { screen, params: Object.fromEntries(new URLSearchParams(search)) };
}

export function href(screen, params = {}) {
  return `#/${screen}?${query(params)}`.replace(/\?$/, "");
}

export function onNavigate(callback) {
  listener = callback;
  // Before a link leaves the view, so that Back returns to a slider's last position.
  addEventListener("click", () => pendingReplace && writeAddress(), { capture: true });
  addEventListener("popstate", () => {
    clearTimeout(pendingReplace);
    Object.assign(address, parse());
    listener();
  });
}

/** Change some parameters (null removes one), as a step that Back undoes. */
export function push(changes) {
  writeAddress();
  apply(changes);
  history.pushState(null, "", href(address.screen, address.params));
  listener();
}

/** The same without a step in the history, for sliders. */
export function replace(changes) {
  apply(changes);
  clearTimeout(pendingReplace);
  pendingReplace = setTimeout(writeAddress, REPLACE_DELAY_MS);
  listener();
}

/** Spell out the defaults that a screen chose while it was mounted, so that bookmarks last. */
export function complete(defaults) {
  apply({ ...defaults, ...address.params });
  writeAddress();
}

function apply(changes) {
  address.params = Object.fromEntries(query({ ...address.params, ...changes }));
}

function writeAddress() {
  clearTimeout(pendingReplace);
  pendingReplace = null;
  history.replaceState(null, "", href(address.screen, address.params));
}
