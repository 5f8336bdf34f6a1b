// One run: its previews through time, its curves and its warnings, all kept current.

import { get, url, watch } from "../api.js";
import { chart } from "../chart.js";
import { commandBar, slider } from "../controls.js";
import { button, dotted, empty, fill, h, thousands } from "../dom.js";
import { address, drag, href, push } from "../router.js";
import { badge, progress, timeLeft } from "./runs.js";

const MAX_LINKS = 12;
const CURVES = [
  ["coverage", "Coverage", "The share of the data with a sample nearby.", { fromZero: true }],
  ["generator_loss", "Generator loss", "It says little about quality."],
  ["discriminator_loss", "Discriminator loss", "Near 0, the discriminator has won."],
  ["aug_prob", "Augmentation", "The probability of each augmentation.", { fromZero: true }],
  ["images_per_second", "Speed", "Images a second.", { fromZero: true }],
];

export default async function runScreen(root, signal) {
  const name = address.params.run;
  const explore = h("a", { class: "button primary" });
  const best = h("a", { class: "button" });
  const compare = h("a", { class: "button", href: href("compare", { a: name }) }, "Compare");
  const kinds = ["", "facts", "notices", "commands"];
  const [state, facts, notices, commands] = kinds.map((kind) => h("div", { class: kind }));
  const curves = runCharts();
  const previews = previewScrubber(name);
  let run = null;
  let checkpoint = null;
  // Loading a model takes a second or two, so it starts as soon as the user heads for it.
  const preload = () => get("model", { run: name, checkpoint }).catch(() => {});
  for (const type of ["pointerenter", "focus"]) explore.addEventListener(type, preload);

  function showPosition() {
    checkpoint = previews.update(run);
    explore.hidden = checkpoint == null;
    explore.href = href("explore", { run: name, checkpoint });
    explore.textContent = `Explore checkpoint ${checkpoint}`;
    best.hidden = run.best == null || run.best === checkpoint;
    best.href = href("explore", { run: name, checkpoint: run.best });
    best.textContent = `Explore the best, ${run.best}`;
  }

  function render(latest) {
    const before = run;
    const hasChanged = (key) => JSON.stringify(before?.[key]) !== JSON.stringify(latest[key]);
    run = latest;
    fill(state, badge(run));
    const speed = run.images_per_second && `${run.images_per_second.toFixed(1)} images/s`;
    fill(
      facts,
      h("p", { class: "muted" }, dotted(run.position, timeLeft(run), speed, ...run.facts)),
      abandoned(run),
      run.state === "training" && progress(run),
    );
    fill(
      notices,
      run.warnings.map(({ message, suggestion }) =>
        h("div", { class: "notice" }, h("b", {}, message), h("p", {}, suggestion)),
      ),
    );
    curves.update(run);
    if (hasChanged("commands")) {
      const bars = Object.entries(run.commands).map(([purpose, text]) => commandBar(text, purpose));
      fill(
        commands,
        bars.map((bar) => bar.element),
      );
    }
    showPosition();
  }

  function showFailure(error) {
    fill(
      notices,
      h("div", { class: "notice", role: "alert" }, h("p", { class: "message" }, error.message)),
    );
  }

  await watch("run", { run: name }, signal, render, showFailure);
  fill(
    root,
    h("div", { class: "heading" }, h("h1", {}, name), state, compare, best, explore),
    facts,
    notices,
    h("div", { class: "columns" }, previews.element, h("div", {}, curves.element, commands)),
  );
  return () => address.params.run === name && (showPosition(), true);
}

/** The checkpoints that the run left by going back. Its previews and curves are not theirs. */
function abandoned({ name, checkpoints }) {
  const left = checkpoints.filter(({ on_branch }) => !on_branch).slice(-MAX_LINKS);
  const link = ({ number, step }) =>
    h(
      "a",
      { href: href("explore", { run: name, checkpoint: number }) },
      `checkpoint ${number} (step ${thousands(step)})`,
    );
  const links = left.flatMap((each) => [", ", link(each)]).slice(1);
  return left.length > 0 && h("p", { class: "muted" }, "On an abandoned branch: ", links);
}

/** They are made once and redrawn, so that each keeps its readout. */
function runCharts() {
  const headline = h("h2");
  const none = h("p", { class: "muted" }, "Curves appear once the run has logged a step.");
  const charts = [["fd"], ...CURVES].map(([key, title, note, options]) => ({
    key,
    words: title && { title, note },
    ...chart(options),
  }));
  const grid = h("div", { class: "charts" }, ...charts.map(({ element }) => element));
  return {
    element: h("div", { class: "curves" }, headline, grid, none),
    update({ headline: text, curves, score }) {
      const ends = Object.values(curves).map((curve) => curve.at(-1)[0]);
      headline.textContent = text;
      none.hidden = ends.length > 0;
      for (const { key, words, element, update } of charts) {
        element.hidden = !curves[key];
        if (curves[key])
          update({ ...(words ?? score), lines: [curves[key]], lastStep: Math.max(...ends) });
      }
    },
  };
}

/** The run's grids, on a slider. At its right end it follows the run. */
function previewScrubber(name) {
  let frames = [];
  const image = h("img", { alt: "Samples" });
  const view = h("div", { class: "preview" });
  const none = empty("No previews yet", h("p", {}, "They appear here as the run trains."));
  const format = (index) => {
    const { step, checkpoint } = frames[index];
    return `Step ${thousands(step)}${checkpoint == null ? "" : ` · checkpoint ${checkpoint}`}`;
  };
  const scrubber = slider("Time", { min: 0, step: 1, format }, (index) =>
    drag({ step: index === frames.length - 1 ? null : frames[index].step, reals: null }),
  );
  const toggleReals = () => push({ reals: address.params.reals ? null : 1 });
  const reals = button({}, toggleReals, "Real pictures");
  const controls = h("div", { class: "row" }, scrubber.element, reals);

  return {
    element: h("section", { class: "previews" }, controls, view),
    /** Returns the newest checkpoint that the shown step has reached. */
    update(run) {
      frames = run.frames;
      const wanted = Number(address.params.step ?? Infinity);
      controls.hidden = !frames.length;
      const content = frames.length ? image : none;
      if (view.firstChild !== content) fill(view, content);
      if (frames.length) {
        const index = Math.max(
          0,
          frames.findLastIndex(({ step }) => step <= wanted),
        );
        const { step, v } = frames[index];
        const showsReals = Boolean(address.params.reals && run.reals);
        const source = url(
          showsReals ? "reals" : "grid",
          showsReals ? { run: name, v: run.reals } : { run: name, step, v },
        );
        if (source !== image.getAttribute("src")) image.src = source;
        view.classList.toggle("pixelated", run.pixel_art);
        reals.hidden = !run.reals;
        reals.ariaPressed = String(showsReals);
        scrubber.input.max = frames.length - 1;
        scrubber.set(index);
      }
      const branch = run.checkpoints.filter(({ on_branch }) => on_branch);
      return (branch.findLast(({ step }) => step <= wanted) ?? branch[0])?.number;
    },
  };
}
