// Two runs, or two checkpoints of one, on the same seeds.

import { get, newestOnly } from "../api.js";
import { chart } from "../chart.js";
import { generateCommand, select, slider, truncationSlider } from "../controls.js";
import { button, figure, fill, h, icon, loading, range, thousands } from "../dom.js";
import { DEFAULT_TRUNCATION, GRID, Picture } from "../pictures.js";
import { address, complete, href, push, replace } from "../router.js";
import { specOf } from "../spec.js";
import { randomSeed } from "./explore.js";
import { noRuns } from "./runs.js";

const SEED_COUNT = 12;

export default async function compare(root, signal) {
  const listing = await get("runs", {}, signal);
  const names = listing.runs.filter((run) => run.checkpoint != null).map((run) => run.name);
  if (!names.length) return void fill(root, noRuns(listing.folder, listing.train_command));
  const a = address.params.a ?? names[0];
  const b = address.params.b ?? names.find((name) => name !== a) ?? a;
  const runs = await Promise.all([a, b].map((run) => get("run", { run }, signal)));
  const [a_checkpoint, b_checkpoint] = runs.map((run) => run.checkpoint);
  complete({ a, b, a_checkpoint, b_checkpoint });

  const sides = ["a", "b"].map((key, index) => side(key, index, runs[index], names, signal));
  const truncation = truncationSlider((value) => replace({ truncation: value }));
  const shuffle = button({}, () => push({ from: randomSeed() }), icon("shuffle"), "Shuffle");
  fill(
    root,
    h("div", { class: "heading" }, h("h1", {}, "Compare"), h("span"), truncation.element, shuffle),
    h(
      "div",
      { class: "sides" },
      sides.map(({ element }) => element),
    ),
    scores(runs),
  );

  function update() {
    if (address.params.a !== a || address.params.b !== b) return false;
    truncation.set(address.params.truncation ?? DEFAULT_TRUNCATION);
    for (const each of sides) each.update();
    return true;
  }
  update();
  return update;
}

function side(key, index, run, names, signal) {
  const checkpointKey = `${key}_checkpoint`;
  const chooser = select(`Run ${key.toUpperCase()}`, (name) =>
    push({ [key]: name, [checkpointKey]: null }),
  );
  chooser.set(
    names.map((name) => [name, name]),
    run.name,
  );
  const format = (at) => {
    const { number, step, score } = run.checkpoints[at];
    return `${number} · step ${thousands(step)}${score ? ` · ${score.label} ${figure(score.fd)}` : ""}`;
  };
  const limits = { min: 0, max: run.checkpoints.length - 1, step: 1, format };
  const scrubber = slider("Checkpoint", limits, (at) =>
    replace({ [checkpointKey]: run.checkpoints[at].number }),
  );
  const grid = h("div", { class: "tiles" }, loading("Loading the model…"));
  const command = generateCommand();
  let model = null;
  let tiles = [];

  const show = newestOnly(async (params) => {
    const first = Number(params.from ?? 0);
    const spec = (seed) =>
      specOf({
        run: run.name,
        checkpoint: params[checkpointKey],
        truncation: params.truncation,
        seed,
      });
    try {
      const latest = await get(
        "model",
        { run: run.name, checkpoint: params[checkpointKey] },
        signal,
      );
      if (!model) {
        model = latest;
        tiles = range(SEED_COUNT).map(() => new Picture(model, GRID));
        fill(
          grid,
          tiles.map((picture) => h("a", { class: "tile" }, picture.element)),
        );
      }
      Object.assign(model, latest);
      tiles.forEach((picture, offset) => {
        picture.show(spec(first + offset));
        picture.element.parentElement.href = href("explore", spec(first + offset));
        picture.element.parentElement.ariaLabel = `Seed ${first + offset} of ${run.name}`;
      });
      command.show({ ...spec(first), count: SEED_COUNT });
    } catch (error) {
      model = null;
      fill(
        grid,
        h("div", { class: "state", role: "alert" }, h("p", { class: "message" }, error.message)),
      );
    }
  });

  const controls = h("div", { class: "row" }, chooser.element, scrubber.element);
  return {
    element: h("section", { class: `side series-${index}` }, controls, grid, command.element),
    update() {
      const at = run.checkpoints.findIndex(
        ({ number }) => `${number}` === address.params[checkpointKey],
      );
      if (run.checkpoints.length) scrubber.set(at < 0 ? run.checkpoints.length - 1 : at);
      show(address.params);
    },
  };
}

function scores([a, b]) {
  if (!a.score || !b.score) return null;
  if (a.score_method !== b.score_method) {
    const why = "Their scores are not comparable: the data, the counts or the extractor differ.";
    return h("p", { class: "muted" }, why);
  }
  const lines = [a.curves.fd, b.curves.fd];
  const lastStep = Math.max(...lines.map((line) => line.at(-1)[0]));
  return chart(
    `Score (${a.score.label})`,
    "Distance from the data. Lower is better.",
    lines,
    lastStep,
  );
}
