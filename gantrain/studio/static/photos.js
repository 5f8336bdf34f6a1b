// Taking pictures to project or to draw on: from a file dialogue, a drop or a paste.

import { button, h, icon, toast } from "./dom.js";
import { dismiss, startJob } from "./jobs.js";
import { address, push } from "./router.js";

export function photoPicker(model, signal) {
  async function project(files) {
    const view = address.params;
    // The result opens by itself only for a user who has waited for it, with no picture open.
    function open(job) {
      if (signal.aborted || address.params !== view || view.seed || view.latent) return;
      push({ latent: job.spec.latent });
      return dismiss(job);
    }
    const { run, checkpoint } = view;
    for (const file of files) {
      const query = { run, checkpoint, weights: model.weights, class: view.class, name: file.name };
      await startJob("projections", query, file, open).catch((error) => toast(error.message));
    }
  }
  const picker = fileChooser(project, signal);
  const title = "Find a photograph in this model. You can also drop or paste one.";
  const choose = () => picker.click();
  return [button({ class: "last", title }, choose, icon("photo"), "Project a photo"), picker];
}

/** A hidden file input. `onFiles` also gets what is dropped or pasted on the page. */
export function fileChooser(onFiles, signal) {
  const picker = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true });
  picker.addEventListener("change", () => {
    onFiles([...picker.files]);
    picker.value = "";
  });
  const markDrop = (isOver) => document.body.classList.toggle("dropping", isOver);
  const listen = (type, listener) => addEventListener(type, listener, { signal });
  listen("dragover", ({ dataTransfer }) => markDrop(dataTransfer.types.includes("Files")));
  listen("dragleave", ({ relatedTarget }) => relatedTarget || markDrop(false));
  listen("drop", ({ dataTransfer }) => (markDrop(false), onFiles([...dataTransfer.files])));
  listen("paste", ({ clipboardData }) => onFiles([...clipboardData.files]));
  return picker;
}
