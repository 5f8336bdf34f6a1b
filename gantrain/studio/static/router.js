// The address holds the view: #/explore?run=flowers&seed=5.

import { query } from "./api.js";

const REPLACE_DELAY_MS = 150; // Browsers refuse history updates as frequent as a slider's.

export const address = parse();
let listener = () => {};
let pendingReplace = null;
let isDragging = false;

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
  // A key that is held down on a slider is one drag, although each repeat ends with a change.
  for (const type of ["change", "pointerup", "keyup", "keydown", "popstate"])
    addEventListener(type, ({ repeat }) => (isDragging = Boolean(repeat)), { capture: true });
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
  const next = href(address.screen, address.params);
  if (next !== location.hash) history.pushState(null, "", next);
  listener();
}

/** The same for a slider: a whole drag is one step. */
export function drag(changes) {
  (isDragging ? replace : push)(changes);
  isDragging = true;
}

/** The same without a step in the history. */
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
