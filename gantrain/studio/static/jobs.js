// Projections and videos. They run on the server, and are shown in a corner of every screen.

import { download, get, newestOnly, send } from "./api.js";
import { button, fill, h, icon, iconButton, toast } from "./dom.js";
import { href } from "./router.js";

const POLL_MS = 400;

/** Sends "done" when a job has ended well. */
export const jobEvents = new EventTarget();
const tray = document.querySelector(".jobs");
const rows = new Map();
const whenDone = new Map(); // for the jobs that this tab started
let timer = null;

export async function startJob(path, params, content, onDone) {
  whenDone.set((await send("POST", path, params, content)).id, onDone);
  await showJobs();
}

export function downloadResult({ id }) {
  return download(`jobs/${id}/file`);
}

export async function dismiss({ id }) {
  await send("DELETE", `jobs/${id}`);
  await showJobs();
}

export const showJobs = newestOnly(async () => {
  clearTimeout(timer);
  const { jobs } = await get("jobs").catch((error) => {
    if (rows.size) toast(error.message);
    return { jobs: [] };
  });
  for (const [id, { element }] of rows) {
    if (!jobs.some((job) => job.id === id)) (element.remove(), rows.delete(id));
  }
  for (const job of jobs) {
    if (!rows.has(job.id)) tray.append(rows.set(job.id, row(job)).get(job.id).element);
    rows.get(job.id).update(job);
    if (job.state !== "done" || !whenDone.has(job.id)) continue;
    whenDone.get(job.id)(job)?.catch((error) => toast(error.message));
    whenDone.delete(job.id);
  }
  if (jobs.some(({ state }) => state === "running")) timer = setTimeout(showJobs, POLL_MS);
});

function row(first) {
  const preview = h("img", { alt: "The best match so far", hidden: true });
  const bar = h("progress", { "aria-label": first.title });
  const text = h("span", { class: "muted" });
  const outcome = h("div", { class: "row", role: "status" });
  const cancel = button({}, () => dismiss(first), "Cancel");
  const running = h("div", { class: "row" }, bar, text, cancel);
  const body = h("div", {}, h("b", {}, first.title), running, outcome);
  const element = h("li", {}, preview, body);
  return {
    element,
    update(job) {
      if (job.preview) Object.assign(preview, { src: job.preview, hidden: false });
      if (job.total) Object.assign(bar, { max: job.total, value: job.done });
      text.textContent = job.total ? `${job.done} of ${job.total}` : "Waiting…";
      if (job.state === "running" || running.hidden) return;
      running.hidden = true;
      fill(outcome, result(job));
      element.append(iconButton("close", "Dismiss", () => dismiss(job)));
      if (job.state === "done") jobEvents.dispatchEvent(new Event("done"));
    },
  };
}

function result(job) {
  if (job.state === "failed") return h("p", { class: "message", role: "alert" }, job.message);
  const action = job.spec
    ? h("a", { class: "button primary", href: href("explore", job.spec) }, "Open")
    : button({}, () => downloadResult(job), icon("download"), "Download");
  return [h("span", {}, "Done"), action];
}
