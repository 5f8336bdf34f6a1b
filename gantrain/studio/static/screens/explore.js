// An endless grid of seeds, with the chosen picture's inspector beside it.

import { get, send, watch } from "../api.js";
import {
  arrowKeys,
  checkpointOptions,
  generateCommand,
  select,
  truncationSlider,
} from "../controls.js";
import { button, failure, fill, h, icon, iconButton, loading, range, toast } from "../dom.js";
import { inspector } from "../inspector.js";
import { DEFAULT_TRUNCATION, GRID, Picture } from "../pictures.js";
import { projection } from "../projection.js";
import { address, complete, push, replace } from "../router.js";
import { MAX_SEED, NO_SELECTION, specOf } from "../spec.js";
import { Stars } from "../stars.js";
import { noRuns } from "./runs.js";

const PAGE_SIZE = 48;

export function randomSeed() {
  return 100 * Math.floor(Math.random() * 10_000);
}

export default async function explore(root, signal) {
  const listing = await get("runs", {}, signal);
  const usable = listing.runs.filter((run) => run.checkpoint != null);
  const run = address.params.run ?? usable[0]?.name;
  if (run == null) return void fill(root, noRuns(listing.folder, listing.train_command));
  complete({ run, checkpoint: usable.find(({ name }) => name === run)?.checkpoint });
  const { checkpoint } = address.params;
  const isSameModel = () => address.params.run === run && address.params.checkpoint === checkpoint;

  // The choosers come first, so that there is a way out if this checkpoint does not load.
  const toolbar = h("div", { class: "toolbar" }, await modelChoosers(usable, run, signal));
  const body = h("div", { class: "workspace" }, loading("Loading the model…"));
  fill(root, toolbar, body);
  let model, stars;
  try {
    [model, stars] = await Promise.all([
      get("model", { run, checkpoint }, signal),
      Stars.load(run, signal, update),
    ]);
  } catch (error) {
    fill(
      body,
      failure(error, () => replace({})),
    );
    return () => false;
  }

  const controls = gridControls(model, signal);
  const grid = seedGrid(model, stars);
  const panel = inspector(model, stars, signal, close);
  const projecting = projection(model, signal);
  toolbar.append(...controls.elements);
  fill(body, grid.element, panel.element, projecting.element);

  function close() {
    push(NO_SELECTION);
    grid.focus();
  }
  addEventListener("keydown", onKey, { signal });
  function onKey(event) {
    const isTyping = event.target.matches("select, input:not([type=range])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape" && !panel.element.hidden) close();
    if (event.key === "r") push({ from: randomSeed() });
    if (event.key === "s") {
      const holder =
        event.target.closest(".tile-frame") ?? (!panel.element.hidden && panel.element);
      if (holder) holder.querySelector(".star-toggle").click();
    }
  }

  function update() {
    if (!isSameModel()) return false;
    for (const part of [controls, grid, panel, projecting]) part.update(address.params);
    return true;
  }
  update();
  return update;
}

async function modelChoosers(runs, run, signal) {
  const runChooser = select("Run", (name) =>
    push({ ...NO_SELECTION, run: name, checkpoint: null, class: null, mix_from: null }),
  );
  runChooser.set(
    runs.map(({ name }) => [name, name]),
    run,
  );
  // A seed means something at every checkpoint, but a saved latent belongs to one.
  const checkpointChooser = select("Checkpoint", (checkpoint) =>
    push({ ...(address.params.latent && NO_SELECTION), job: null, checkpoint }),
  );
  const list = (details) =>
    checkpointChooser.set(checkpointOptions(details), address.params.checkpoint);
  await watch("run", { run }, signal, list, (error) => toast(error.message));
  return [runChooser.element, checkpointChooser.element];
}

function gridControls(model, signal) {
  const classes = select("Class", (index) => push({ class: index }));
  const truncation = truncationSlider((value) => replace({ truncation: value }));
  const first = h("input", { type: "number", min: 0, max: MAX_SEED, required: true });
  first.addEventListener(
    "change",
    () => first.reportValidity() && push({ from: first.valueAsNumber }),
  );

  async function project(file) {
    const { run, checkpoint } = address.params;
    const { id } = await send(
      "POST",
      "projections",
      { run, checkpoint, class: address.params.class },
      file,
    );
    if (!signal.aborted) push({ ...NO_SELECTION, job: id });
  }
  const upload = (file) => file && project(file).catch((error) => toast(error.message));
  const picker = h("input", { type: "file", accept: "image/*", hidden: true });
  picker.addEventListener("change", () => {
    upload(picker.files[0]);
    picker.value = "";
  });
  const markDrop = (isOver) => document.body.classList.toggle("dropping", isOver);
  const listen = (type, listener) => addEventListener(type, listener, { signal });
  listen("dragover", ({ dataTransfer }) => markDrop(dataTransfer.types.includes("Files")));
  listen("dragleave", ({ relatedTarget }) => relatedTarget || markDrop(false));
  listen("drop", ({ dataTransfer }) => (markDrop(false), upload(dataTransfer.files[0])));
  listen("paste", ({ clipboardData }) => upload(clipboardData.files[0]));

  const hint = "Find a photograph in this model. You can also drop or paste one.";
  return {
    elements: [
      ...(model.classes.length ? [classes.element] : []),
      truncation.element,
      h("label", { class: "field" }, h("span", {}, "First seed"), first),
      button(
        { title: "Shuffle (R)" },
        () => push({ from: randomSeed() }),
        icon("shuffle"),
        "Shuffle",
      ),
      button(
        { class: "last", title: hint },
        () => picker.click(),
        icon("photo"),
        "Project a photo",
      ),
      picker,
    ],
    update(params) {
      classes.set([["", "Each in turn"], ...model.classes.entries()], params.class);
      truncation.set(params.truncation ?? DEFAULT_TRUNCATION);
      first.value = params.from ?? 0;
    },
  };
}

function seedGrid(model, stars) {
  const grid = h("div", { class: "tiles seeds", role: "group", "aria-label": "Seeds" });
  grid.style.setProperty("--widening", Math.sqrt(model.width / model.height));
  arrowKeys(grid, ".tile");
  const end = h("div", { class: "end" });
  const command = generateCommand();
  const updateCommand = () => command.show({ ...specAt(first), count: tiles.length });
  let tiles = [];
  let first = null;
  let shownGrid = null;

  function specAt(seed) {
    return specOf({ ...address.params, ...NO_SELECTION, seed });
  }

  function tile(seed) {
    const picture = new Picture(model, GRID);
    const open = button(
      { class: "tile", "aria-label": `Seed ${seed}`, tabindex: seed === first ? 0 : -1 },
      () => {
        push({ ...NO_SELECTION, seed });
        open.scrollIntoView({ block: "nearest" }); // The inspector has narrowed the grid.
      },
      picture.element,
      h("span", { class: "caption" }, seed),
    );
    const star = iconButton("star", `Star seed ${seed}`, () => stars.toggle(specAt(seed)));
    star.classList.add("star-toggle");
    star.tabIndex = -1;
    return {
      element: h("div", { class: "tile-frame" }, open, star),
      update() {
        picture.show(specAt(seed));
        open.ariaCurrent = address.params.seed === `${seed}` ? "true" : null;
        star.ariaPressed = String(stars.has(specAt(seed)));
      },
    };
  }

  function extend() {
    const next = first + tiles.length;
    const added = range(Math.max(0, Math.min(PAGE_SIZE, MAX_SEED + 1 - next)), next).map(tile);
    tiles.push(...added);
    grid.append(...added.map(({ element }) => element));
    for (const each of added) each.update();
    updateCommand();
    // Observing afresh reports the end again if it is still in view.
    observer.unobserve(end);
    if (added.length) observer.observe(end);
  }
  const observer = new IntersectionObserver(
    (entries) => entries.at(-1).isIntersecting && extend(),
    {
      rootMargin: "300px",
    },
  );

  return {
    element: h("div", { class: "browser" }, grid, end, command.element),
    focus: () => grid.querySelector('.tile[tabindex="0"]')?.focus(),
    update(params) {
      if (first !== (first = Math.min(MAX_SEED, Math.abs(parseInt(params.from)) || 0))) {
        tiles = [];
        fill(grid);
        scrollTo(0, 0);
        extend();
      }
      // An inspector's slider changes nothing here, and the grid may be thousands of tiles long.
      const state = JSON.stringify([specAt(first), params.seed, stars.revision]);
      if (shownGrid === (shownGrid = state)) return;
      for (const each of tiles) each.update();
      updateCommand();
    },
  };
}
