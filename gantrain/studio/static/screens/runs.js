// Every run in the folder, with its state, newest grid and score.

import { url, watch } from "../api.js";
import { commandBar } from "../controls.js";
import { empty, fill, h, plural, thousands, toast } from "../dom.js";
import { href } from "../router.js";

export default async function runs(root, signal) {
  const list = h("ul", { class: "cards" });
  const count = h("span", { class: "muted" });
  const compare = h("a", { class: "button", href: href("compare") }, "Compare two");
  const heading = h("div", { class: "heading" }, h("h1", {}, "Runs"), count, compare);
  let cards = new Map();

  function render({ runs, folder, train_command }) {
    if (!runs.length) return fill(root, noRuns(folder, train_command));
    if (!list.isConnected) fill(root, heading, list);
    count.textContent = `${runs.length} in ${folder}`;
    compare.hidden = runs.filter((run) => run.checkpoint != null).length < 2;
    // Cards are kept and updated in place, so that the focus stays and pictures don't flicker.
    cards = new Map(runs.map((run) => [run.name, cards.get(run.name) ?? card(run.name)]));
    for (const run of runs) cards.get(run.name).update(run);
    const elements = [...cards.values()].map(({ element }) => element);
    const isSame = elements.every((element, index) => element === list.children[index]);
    if (!isSame || elements.length !== list.children.length) fill(list, elements);
  }
  await watch("runs", {}, signal, render, (error) => toast(error.message));
}

export function noRuns(folder, command) {
  return empty(
    "No runs yet",
    h("p", {}, `The folder “${folder}” holds none. Start a run in another terminal:`),
    commandBar(command).element,
    h("p", {}, "Or start the studio in the folder where you trained."),
  );
}

function card(name) {
  const image = h("img", { alt: "", loading: "lazy" });
  const cover = h("div", { class: "cover" }, image);
  const body = h("div", { class: "body" });
  const link = h("a", { href: href("run", { run: name }) }, cover, body);
  const score = h("a", { class: "score" });
  return {
    element: h("li", { class: "card" }, link, score),
    update(run) {
      image.hidden = !run.cover;
      cover.classList.toggle("pixelated", Boolean(run.pixel_art));
      const source = run.cover && url("grid", { run: name, ...run.cover });
      if (source && source !== image.getAttribute("src")) image.src = source;
      score.hidden = !run.leader;
      if (run.leader) {
        const { number, step, score: value } = run.leader;
        const which = number === run.best ? "Best: checkpoint" : "Checkpoint";
        score.href = href("explore", { run: name, checkpoint: number });
        score.title = run.score.note;
        fill(score, `${which} ${number}, at step ${thousands(step)}`, h("b", {}, value.text));
      }
      fill(
        body,
        h("div", { class: "row" }, h("h2", {}, name), badge(run)),
        h("p", { class: "muted message" }, run.message ?? run.position),
        run.state === "training" && progress(run),
        h(
          "p",
          { class: "row muted" },
          h("span", {}, timeLeft(run)),
          run.warning_count > 0 &&
            h("span", { class: "caution" }, plural(run.warning_count, "warning")),
        ),
      );
    },
  };
}

export function badge({ state }) {
  return h("span", { class: `badge ${state}` }, state);
}

export function timeLeft({ time_left }) {
  return time_left && `${time_left} left`;
}

export function progress(run) {
  return h("progress", { value: run.progress, "aria-label": "Training" });
}
