// Two runs, or two checkpoints of one, on the same seeds.

import { get, newestOnly, watch } from "../api.js";
import { chart } from "../chart.js";
import {
  bestButton,
  checkpointLabel,
  generateCommand,
  seedControls,
  select,
  slider,
} from "../controls.js";
import { dotted, fill, h, loading, range, toast } from "../dom.js";
import { GRID, Picture } from "../pictures.js";
import { address, complete, drag, href, push } from "../router.js";
import { classOf, firstSeed, MAX_SEED, specOf } from "../spec.js";
import { noRuns } from "./runs.js";

const SEED_COUNT = 12;

export default async function compare(root, signal) {
  const listing = await get("runs", {}, signal);
  const names = listing.runs.filter((run) => run.checkpoint != null).map((run) => run.name);
  if (!names.length) return void fill(root, noRuns(listing.folder, listing.train_command));
  const a = address.params.a ?? names[0];
  const b = address.params.b ?? names.find((name) => name !== a) ?? a;

  const sides = ["a", "b"].map((key, index) => side(key, index, signal));
  const classes = select("Class", (name) => push({ class: name }));
  const seeds = seedControls();
  const scores = chart();
  const reason = h("p", { class: "muted" });
  let comparison = null;

  function update() {
    const { params } = address;
    if (params.a !== a || params.b !== b) return false;
    const { runs, names, score, why_not } = comparison;
    const classNames = [...new Set(runs.flatMap((run) => run.classes))];
    classes.element.hidden = !classNames.length;
    classes.set([["", "Each in turn"], ...classNames.map((name) => [name, name])], params.class);
    seeds.update(params);
    const chosen = [a, b].map((name, at) => sides[at].update({ ...runs[at], name }, names));
    reason.textContent = why_not;
    scores.element.hidden = !score;
    if (score) {
      const lines = runs.map((run) => run.curve);
      const marks = chosen.map((each) => each?.score && [each.step, each.score.fd]);
      const steps = [...lines.flat(), ...marks.filter(Boolean)].map(([step]) => step);
      scores.update({ ...score, lines, marks, lastStep: Math.max(...steps) });
    }
    return true;
  }

  function receive(latest) {
    const [a_checkpoint, b_checkpoint] = latest.runs.map((run) => run.checkpoint);
    if (!comparison) complete({ a, b, a_checkpoint, b_checkpoint });
    comparison = latest;
    update();
  }
  await watch("comparison", { a, b }, signal, receive, (error) => toast(error.message));
  fill(
    root,
    h("div", { class: "heading" }, h("h1", {}, "Compare")),
    h("div", { class: "toolbar" }, classes.element, seeds.elements),
    h("div", { class: "sides" }, sides[0].element, sides[1].element),
    scores.element,
    reason,
  );
  return update;
}

function side(key, index, signal) {
  const checkpointKey = `${key}_checkpoint`;
  let run = null;
  const chooser = select(`Run ${key.toUpperCase()}`, (name) =>
    push({ [key]: name, [checkpointKey]: null, class: null }),
  );
  const best = bestButton((number) => push({ [checkpointKey]: number }));
  function format(at) {
    const chosen = run.checkpoints[at];
    if (!chosen) return `${address.params[checkpointKey]} · deleted`;
    return dotted(checkpointLabel(chosen, run.best), chosen.score?.text);
  }
  const scrubber = slider("Checkpoint", { min: 0, step: 1, format }, (at) =>
    drag({ [checkpointKey]: run.checkpoints[at].number }),
  );
  const grid = sideGrid(signal);
  const controls = h("div", { class: "row" }, chooser.element, best.element, scrubber.element);
  return {
    element: h("section", { class: `side series-${index}` }, controls, grid.elements),
    /** Returns the chosen checkpoint, unless it is gone. */
    update(latest, names) {
      run = latest;
      const checkpoint = address.params[checkpointKey];
      const at = run.checkpoints.findIndex(({ number }) => `${number}` === checkpoint);
      const options = names.map((name) => [name, name]);
      chooser.set(options, run.name);
      best.set(run, checkpoint);
      scrubber.input.max = run.checkpoints.length - 1;
      scrubber.set(at);
      grid.show({ ...address.params, run: run.name, checkpoint });
      return run.checkpoints[at];
    },
  };
}

function sideGrid(signal) {
  const grid = h("div", { class: "tiles captioned" }, loading("Loading the model…"));
  const command = generateCommand();
  let model = null;
  let tiles = [];

  function tile() {
    const picture = new Picture(model, GRID);
    const caption = h("span", { class: "caption" });
    const element = h("a", { class: "tile" }, picture.element, caption);
    return {
      element,
      show(spec) {
        picture.show(spec);
        caption.textContent = dotted(spec.seed, classOf(spec, model));
        element.href = href("explore", spec);
        element.ariaLabel = `Seed ${spec.seed} of ${spec.run}`;
      },
    };
  }

  async function show(params) {
    const { run, checkpoint, truncation } = params;
    const latest = await get("model", { run, checkpoint }, signal);
    // By name, since two runs may number their classes differently.
    const { classes } = latest;
    const index = params.class && classes.length ? classes.indexOf(params.class) : null;
    if (index < 0) throw new Error(`This run has no class “${params.class}”.`);
    if (!model) {
      model = latest;
      tiles = range(SEED_COUNT).map(tile);
      fill(grid, ...tiles.map(({ element }) => element));
    }
    Object.assign(model, latest);
    const first = Math.min(firstSeed(params), MAX_SEED + 1 - SEED_COUNT);
    const spec = (seed) => specOf({ run, checkpoint, truncation, class: index, seed });
    tiles.forEach((each, offset) => each.show(spec(first + offset)));
    command.show({ ...spec(first), count: SEED_COUNT });
  }

  function showFailure({ message }) {
    model = null;
    fill(grid, h("div", { class: "state", role: "alert" }, h("p", { class: "message" }, message)));
  }
  return {
    elements: [grid, command.element],
    show: newestOnly(async (params) => {
      await show(params).catch(showFailure);
      command.element.hidden = !model;
    }),
  };
}
