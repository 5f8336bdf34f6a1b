// The starred pictures, by checkpoint, and the ways to take them away.

import { download, follow, get, send, url } from "../api.js";
import { commandBar, select } from "../controls.js";
import { button, empty, fill, h, icon, iconButton, plural, thousands } from "../dom.js";
import { frame } from "../pictures.js";
import { href } from "../router.js";
import { titleOf } from "../spec.js";

export default async function collect(root, signal) {
  const { groups, video_formats } = await get("stars", {}, signal);
  if (!groups.length) {
    const advice = h(
      "p",
      {},
      "Star pictures as you explore, with the star on a tile or the S key.",
    );
    const link = h("a", { class: "button primary", href: href("explore") }, "Explore");
    return void fill(root, empty("Nothing starred yet", advice, link));
  }
  const heading = h("div", { class: "heading" }, h("h1", {}, "Collect"));
  fill(
    root,
    heading,
    groups.map((group) => section(group, video_formats, signal)),
  );
}

function section(group, videoFormats, signal) {
  const place = { run: group.run, group: group.id };
  const summary = h("span", { class: "muted" });
  const commands = h("div", { class: "commands" });
  const status = h("div", { class: "row rendering" });
  let format = videoFormats[0];
  const formats = select("Video format", (value) => (format = value));
  formats.set(
    videoFormats.map((name) => [name, name.toUpperCase()]),
    format,
  );

  async function renderVideo() {
    const { id } = await send("POST", "videos", { ...place, format });
    const bar = h("progress", { "aria-label": "Rendering the video" });
    const cancel = () => send("DELETE", `jobs/${id}`);
    signal.addEventListener("abort", cancel);
    fill(status, h("span", {}, "Rendering the video…"), bar, button({}, cancel, "Cancel"));
    video.disabled = true;
    try {
      const show = ({ done, total }) => total && Object.assign(bar, { max: total, value: done });
      if ((await follow(id, signal, show)).state === "done") await download(`jobs/${id}/file`);
    } finally {
      signal.removeEventListener("abort", cancel);
      fill(status);
      video.disabled = false;
    }
  }
  const pngs = button({}, () => download("pngs", place), icon("download"), "PNGs");
  const sheet = button({}, () => download("sheet", place), icon("download"), "Sprite sheet");
  const video = button({}, renderVideo, icon("download"), "Looping video");

  function describe(current) {
    const count = current?.stars.length ?? 0;
    const lost = group.has_checkpoint ? "" : " (deleted)";
    summary.textContent = `checkpoint ${group.checkpoint}${lost} · step ${thousands(group.step)} · ${plural(count, "picture")}`;
    pngs.disabled = !count;
    sheet.disabled = !count || !group.has_checkpoint;
    video.disabled = count < 2 || !group.has_checkpoint;
    video.title = video.disabled ? "A video needs two or more pictures, and their checkpoint." : "";
    const bars = Object.entries(current?.commands ?? {}).map(([purpose, text]) =>
      commandBar(text, purpose),
    );
    fill(
      commands,
      bars.map((bar) => bar.element),
    );
  }

  function tile({ id, spec }) {
    const image = h("img", {
      alt: titleOf(spec),
      src: url(`saved/${id}`, { run: group.run }),
      loading: "lazy",
    });
    // An unstarred picture stays until the screen is left, so that a slip can be undone.
    const star = iconButton("star", `Star ${titleOf(spec)}`, async () => {
      const starred = star.ariaPressed !== "true";
      await send("PUT", `stars/${id}`, { run: group.run, starred });
      star.ariaPressed = String(starred);
      const { groups } = await get("stars", { run: group.run }, signal);
      describe(groups.find((other) => other.id === group.id));
    });
    star.classList.add("star-toggle");
    star.ariaPressed = "true";
    const link = { class: "tile", href: group.has_checkpoint && href("explore", spec) };
    const caption = h("span", { class: "caption", "aria-hidden": "true" }, titleOf(spec));
    return h("div", { class: "tile-frame" }, h("a", link, frame(group, image), caption), star);
  }

  describe(group);
  const grid = h("div", { class: "tiles" }, group.stars.map(tile));
  grid.style.setProperty("--widening", Math.sqrt(group.width / group.height));
  const actions = h("div", { class: "row" }, pngs, sheet, video, formats.element);
  return h(
    "section",
    { class: "group" },
    h("div", { class: "heading" }, h("h2", {}, group.run), summary, actions),
    status,
    grid,
    h("details", {}, h("summary", {}, "Commands"), commands),
  );
}
