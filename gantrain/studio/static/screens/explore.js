// An endless grid of seeds, with the chosen picture's inspector beside it.

import { get, watch } from "../api.js";
import {
  arrowKeys,
  bestButton,
  checkpointLabel,
  generateCommand,
  seedControls,
  select,
  shuffle,
} from "../controls.js";
import { button, dotted, failure, fill, h, iconButton, loading, range, toast } from "../dom.js";
import { inspector } from "../inspector.js";
import { photoPicker } from "../photos.js";
import { GRID, Picture } from "../pictures.js";
import { address, complete, href, push, replace } from "../router.js";
import { classOf, firstSeed, MAX_SEED, NO_SELECTION, specOf } from "../spec.js";
import { Stars } from "../stars.js";
import { noRuns } from "./runs.js";

const PAGE_SIZE = 48;

export default async function explore(root, signal) {
  const listing = await get("runs", {}, signal);
  const usable = listing.runs.filter((run) => run.checkpoint != null);
  const run = address.params.run ?? usable[0]?.name;
  if (run == null) return void fill(root, noRuns(listing.folder, listing.train_command));
  complete({ run, checkpoint: usable.find(({ name }) => name === run)?.checkpoint });
  const { checkpoint } = address.params;
  let isReplaced = false;
  const isSameModel = () =>
    !isReplaced && address.params.run === run && address.params.checkpoint === checkpoint;
  function remount() {
    isReplaced = true;
    replace({});
  }

  // The choosers come first, so that there is a way out if this checkpoint does not load.
  const toolbar = h("div", { class: "toolbar" }, await modelChoosers(usable, signal, remount));
  const body = h("div", { class: "workspace" }, loading("Loading the model…"));
  fill(root, toolbar, body);
  let model, starred;
  try {
    [model, starred] = await Promise.all([
      get("model", { run, checkpoint }, signal),
      get("model/stars", { run, checkpoint }, signal),
    ]);
  } catch (error) {
    fill(body, failure(error, remount));
    return () => false;
  }

  const stars = new Stars(model, starred, update);
  const controls = gridControls(model);
  const grid = seedGrid(model, stars);
  const panel = inspector(model, stars, signal, close);
  const canvas = h("a", { class: "button primary", href: href("draw", { run, checkpoint }) }, "Draw");
  toolbar.append(...controls.elements, ...(model.guided ? [canvas] : []), ...photoPicker(model, signal));
  fill(body, grid.element, panel.element);

  function close() {
    push(NO_SELECTION);
    grid.focus();
  }
  addEventListener("keydown", onKey, { signal });
  function onKey(event) {
    const isTyping = event.target.matches("select, input:not([type=range])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape" && !panel.element.hidden) close();
    if (event.key === "r") shuffle();
    if (event.key === "s") {
      const holder =
        event.target.closest(".tile-frame") ?? (!panel.element.hidden && panel.element);
      if (holder) holder.querySelector(".star-toggle").click();
    }
  }

  function update() {
    if (!isSameModel()) return false;
    for (const part of [controls, grid, panel]) part.update(address.params);
    return true;
  }
  update();
  return update;
}

/** `onReplaced` is called when another file takes the chosen checkpoint's place. */
async function modelChoosers(runs, signal, onReplaced) {
  const { run, checkpoint } = address.params;
  const runChooser = select("Run", (name) =>
    push({ ...NO_SELECTION, run: name, checkpoint: null, class: null, mix_from: null }),
  );
  runChooser.set(
    runs.map(({ name }) => [name, name]),
    run,
  );
  // A seed means something at every checkpoint, but a saved latent belongs to one.
  const choose = (checkpoint) => push({ ...(address.params.latent && NO_SELECTION), checkpoint });
  const checkpointChooser = select("Checkpoint", choose);
  const best = bestButton(choose);
  let version = null;

  function list(details) {
    const chosen = details.checkpoints.find(({ number }) => `${number}` === checkpoint);
    const options = details.checkpoints
      .toReversed()
      .map((each) => [each.number, checkpointLabel(each, details.best)]);
    if (!chosen) options.push([checkpoint, `${checkpoint} · deleted`]);
    checkpointChooser.set(options, checkpoint);
    best.set(details, checkpoint);
    if (chosen && chosen.v !== (version ??= chosen.v)) onReplaced();
  }
  await watch("run", { run }, signal, list, (error) => toast(error.message));
  return [runChooser.element, h("div", { class: "pair" }, checkpointChooser.element, best.element)];
}

function gridControls(model) {
  const classes = select("Class", (index) => push({ class: index }));
  const seeds = seedControls();
  return {
    elements: [...(model.classes.length ? [classes.element] : []), ...seeds.elements],
    update(params) {
      classes.set([["", "Each in turn"], ...model.classes.entries()], params.class);
      seeds.update(params);
    },
  };
}

function seedGrid(model, stars) {
  const grid = h("div", { class: "tiles seeds", role: "group", "aria-label": "Seeds" });
  grid.classList.toggle("captioned", model.classes.length > 0);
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
    const caption = h("span", { class: "caption" });
    const open = button(
      { class: "tile", "aria-label": `Seed ${seed}`, tabindex: seed === first ? 0 : -1 },
      () => {
        push({ ...NO_SELECTION, seed });
        open.scrollIntoView({ block: "nearest" }); // The inspector has narrowed the grid.
      },
      picture.element,
      caption,
    );
    const star = iconButton("star", `Star seed ${seed}`, () => stars.toggle(specAt(seed)));
    star.classList.add("star-toggle");
    star.tabIndex = -1;
    return {
      element: h("div", { class: "tile-frame" }, open, star),
      update() {
        picture.show(specAt(seed));
        caption.textContent = dotted(`${seed}`, classOf(specAt(seed), model));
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
      if (first !== (first = firstSeed(params))) {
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
