// Form controls. Each has `.element`, and `.set(...)` to bring it in line with the address.

import { get, newestOnly } from "./api.js";
import { button, fill, h, icon, thousands } from "./dom.js";

export function slider(label, { min, max, step, format = String, hint }, onInput) {
  const input = h("input", { type: "range", min, max, step, "aria-label": label });
  const output = h("output", { "aria-hidden": "true" });
  input.addEventListener("input", () => onInput(input.valueAsNumber));
  return {
    input,
    output,
    element: h(
      "label",
      { class: "field slider", title: hint },
      h("span", {}, label),
      input,
      output,
    ),
    set(value) {
      input.value = value;
      output.textContent = input.ariaValueText = format(Number(value));
    },
  };
}

export function select(label, onChange) {
  const input = h("select", { "aria-label": label, onchange: () => onChange(input.value) });
  let shown = null;
  return {
    element: h("label", { class: "field" }, h("span", {}, label), input),
    /** `options` are pairs of a value and its text. */
    set(options, value) {
      if (shown !== (shown = JSON.stringify(options))) {
        fill(
          input,
          options.map(([key, text]) => h("option", { value: key }, text)),
        );
      }
      input.value = value ?? "";
    },
  };
}

export function checkpointOptions(run) {
  return run.checkpoints.toReversed().map(({ number, step }) => {
    const best = number === run.best ? " · best" : "";
    return [number, `${number} · step ${thousands(step)}${best}`];
  });
}

/** The command that repeats what is on screen, with a button that copies it. */
export function commandBar(text = "", label = "") {
  const code = h("code", { tabindex: 0 });
  // Each word is its own box, so that no line breaks inside a flag.
  const set = (command) =>
    fill(
      code,
      command.split(/( )/).map((word) => (word === " " ? word : h("span", {}, word))),
    );
  set(text);
  const action = h("span", {}, "Copy");
  async function copy() {
    await navigator.clipboard.writeText(code.textContent);
    action.textContent = "Copied";
    setTimeout(() => (action.textContent = "Copy"), 1500);
  }
  return {
    element: h(
      "div",
      { class: "command" },
      label && h("span", { class: "purpose" }, label),
      code,
      button({ class: "plain", "aria-label": "Copy the command" }, copy, icon("copy"), action),
    ),
    set,
  };
}

/** A command bar for a spec. With a `count`, it names that many seeds. */
export function generateCommand() {
  const { element, set } = commandBar();
  let shown = null;
  const request = newestOnly(async (spec) => {
    // The picture itself reports a failure.
    set(
      await get("command", spec).then(
        ({ command }) => command,
        () => "",
      ),
    );
  });
  return { element, show: (spec) => shown !== (shown = JSON.stringify(spec)) && request(spec) };
}

export function truncationSlider(onInput) {
  const hint = "Lower gives more typical pictures, and higher more varied ones.";
  const format = (value) => value.toFixed(2);
  return slider("Truncation", { min: 0, max: 1.5, step: 0.05, format, hint }, onInput);
}

/** Make a grid one tab stop, in which the arrow keys move between the `selector` elements. */
export function arrowKeys(grid, selector) {
  grid.addEventListener("focusin", ({ target }) => {
    if (!target.matches(selector)) return;
    for (const item of grid.querySelectorAll(`${selector}[tabindex="0"]`)) item.tabIndex = -1;
    target.tabIndex = 0;
  });
  grid.addEventListener("keydown", (event) => {
    const items = [...grid.querySelectorAll(selector)];
    const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    items[items.indexOf(event.target) + move]?.focus();
  });
}
