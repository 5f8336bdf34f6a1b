// Form controls. Each has `.element`, and `.set(...)` to bring it in line with the address.

import { get, newestOnly } from "./api.js";
import { button, dotted, fill, h, icon, thousands } from "./dom.js";
import { drag, push } from "./router.js";
import { DEFAULT_TRUNCATION, firstSeed, MAX_SEED } from "./spec.js";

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

/** `onChange` gets a number within the limits, or null for an empty field. */
export function numberField(label, attributes, onChange) {
  const onchange = () => input.reportValidity() && onChange(input.value ? +input.value : null);
  const input = h("input", { type: "number", onchange, ...attributes });
  return { input, element: h("label", { class: "field" }, h("span", {}, label), input) };
}

export function checkpointLabel({ number, step, on_branch }, best) {
  return dotted(
    `${number}`,
    `step ${thousands(step)}`,
    number === best && "best",
    !on_branch && "abandoned branch",
  );
}

/** A button that chooses the run's best checkpoint, if it has one. */
export function bestButton(onChoose) {
  let best = null;
  const title = "The checkpoint with the best score";
  const element = button({ title, hidden: true }, () => onChoose(best), "Best");
  return {
    element,
    set(run, chosen) {
      best = run.best;
      element.hidden = best == null;
      element.disabled = `${best}` === chosen;
    },
  };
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

/** A command bar for a spec, or for `count` seeds. `onClass` hears which class the spec shows. */
export function generateCommand(onClass = () => {}) {
  const { element, set } = commandBar();
  let shown = null;
  const request = newestOnly(async (spec) => {
    const answer = await get("command", spec).catch(() => ({})); // The picture reports a failure.
    set(answer.command ?? "");
    if (shown === JSON.stringify(spec)) onClass(answer.class);
  });
  return { element, show: (spec) => shown !== (shown = JSON.stringify(spec)) && request(spec) };
}

export function shuffle() {
  push({ from: 100 * Math.floor(Math.random() * 10_000) });
}

/** What decides a grid's pictures, but for the model and the class. */
export function seedControls() {
  const hint = "Lower gives more typical pictures, and higher more varied ones.";
  const limits = { min: 0, max: 1.5, step: 0.05, format: (value) => value.toFixed(2), hint };
  const truncation = slider("Truncation", limits, (value) => drag({ truncation: value }));
  const seeds = { min: 0, max: MAX_SEED, required: true };
  const first = numberField("First seed", seeds, (from) => push({ from }));
  return {
    elements: [truncation.element, first.element, button({}, shuffle, icon("shuffle"), "Shuffle")],
    update(params) {
      truncation.set(params.truncation ?? DEFAULT_TRUNCATION);
      if (first.input.defaultValue !== `${firstSeed(params)}`)
        first.input.defaultValue = first.input.value = firstSeed(params);
    },
  };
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
