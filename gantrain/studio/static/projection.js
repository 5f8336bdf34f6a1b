// The progress of projecting a photograph. When it is done, the inspector takes over.

import { follow, send } from "./api.js";
import { button, fill, h } from "./dom.js";
import { frame } from "./pictures.js";
import { address, push, replace } from "./router.js";
import { NO_SELECTION } from "./spec.js";

export function projection(model, signal) {
  const element = h("aside", {
    class: "inspector projection",
    "aria-label": "Projection",
    hidden: true,
  });
  let following = null;

  async function show(id) {
    const heading = h("h2", {}, "Projecting your photo");
    const best = h("img", { alt: "The best match so far" });
    const bar = h("progress", { "aria-label": "Projection" });
    const text = h("p", { class: "muted message" }, "Looking for a good start…");
    const leave = () => replace({ job: null });
    const cancel = () => send("DELETE", `jobs/${encodeURIComponent(id)}`).then(leave);
    const action = h("div", {}, button({}, cancel, "Cancel"));
    const stage = h("div", { class: "stage" }, frame(model, best));
    stage.firstChild.style.setProperty("--aspect", model.width / model.height);
    fill(element, h("header", {}, heading), stage, h("div", { class: "tool" }, bar, text, action));
    try {
      const job = await follow(id, signal, ({ done, total, preview }) => {
        if (preview) best.src = preview;
        if (!done) return;
        Object.assign(bar, { max: total, value: done });
        text.textContent = `Step ${done} of ${total}. This is the best match so far.`;
      });
      // The result is shown even if the user has looked at other pictures meanwhile.
      if (address.params.job === id) replace({ job: null, latent: job.latent });
      else if (job.latent && job.latent !== address.params.latent)
        push({ ...NO_SELECTION, latent: job.latent });
    } catch (error) {
      heading.textContent = "The photo could not be projected";
      stage.hidden = bar.hidden = true;
      Object.assign(text, { textContent: error.message, role: "alert" });
      fill(action, button({}, leave, "Close"));
    }
  }

  return {
    element,
    update({ job }) {
      element.hidden = !job;
      if (job && job !== following) show(job);
      following = job;
    },
  };
}
