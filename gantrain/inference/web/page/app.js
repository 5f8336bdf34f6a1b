// RUNTIME, MODEL, latentOf and toImageData come from the scripts before this one.
"use strict";

const GALLERY_SIZE = 12;
const SEED_COUNT = 2 ** 32;

const form = document.querySelector("form");
const fields = form.elements;
const statusLine = document.getElementById("status");
const mainCanvas = document.getElementById("picture");

/** The bytes of a file that was gzipped and then written in base64. */
function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}

/** Resolves to a function from {seed, label, truncation, edits} to ImageData. */
async function loadGenerator() {
  const script = new Blob([await unpack(RUNTIME.script)], { type: "text/javascript" });
  const ort = await import(URL.createObjectURL(script));
  ort.env.wasm.wasmBinary = await unpack(RUNTIME.wasm);
  ort.env.wasm.numThreads = 1; // More need HTTP headers that static hosts don't send.
  const session = await ort.InferenceSession.create(new Uint8Array(await unpack(MODEL.onnx)));
  RUNTIME.wasm = MODEL.onnx = null;

  const row = (values) => new ort.Tensor("float32", Float32Array.from(values), [1, values.length]);
  return async ({ seed, label, truncation, edits }) => {
    const inputs = {
      z: row(latentOf(seed, MODEL.latent_dim)),
      truncation: row([truncation]),
      edits: row(edits),
    };
    const chosen = label === "" ? seed % MODEL.classes.length : Number(label);
    if (MODEL.classes.length)
      inputs.labels = row(MODEL.classes.map((_, index) => index === chosen));
    return toImageData((await session.run(inputs)).images);
  };
}

function paint(canvas, image) {
  const repeats = MODEL.tileable ? 2 : 1;
  [canvas.width, canvas.height] = [repeats * image.width, repeats * image.height];
  for (let i = 0; i < repeats ** 2; i++) {
    const [column, row] = [i % repeats, Math.floor(i / repeats)];
    canvas.getContext("2d").putImageData(image, column * image.width, row * image.height);
  }
}

function download(image, seed) {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: image.width,
    height: image.height,
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const link = { href: canvas.toDataURL(), download: `seed_${seed}.png` };
  Object.assign(document.createElement("a"), link).click();
}

function addDirectionSlider(index) {
  const attributes = { type: "range", name: `d${index}`, min: -3, max: 3, step: "any" };
  const input = Object.assign(document.createElement("input"), attributes);
  input.dataset.decimals = 1;
  const label = document.createElement("label");
  label.append(`Direction ${index}`, input, document.createElement("output"));
  document.getElementById("directions").append(label);
  return input;
}

function start(generate) {
  const sliders = Array.from({ length: MODEL.directions }, (_, index) => addDirectionSlider(index));
  MODEL.classes.forEach((name, index) => fields.class.add(new Option(name, index)));
  document.getElementById("classes").hidden = !MODEL.classes.length;
  document.body.classList.toggle("pixelated", MODEL.pixel_art);
  document.body.style.setProperty("--aspect", MODEL.width / MODEL.height);

  let galleryStart = 0;
  const gallery = Array.from({ length: GALLERY_SIZE }, (_, offset) => {
    const button = document.getElementById("gallery").appendChild(document.createElement("button"));
    button.addEventListener("click", () => {
      fields.seed.value = (galleryStart + offset) % SEED_COUNT;
      commit();
      mainCanvas.scrollIntoView({ block: "nearest" });
    });
    return button.appendChild(document.createElement("canvas"));
  });

  /** The seed is null while its field holds anything else. */
  function chosen() {
    return {
      seed: fields.seed.validity.valid ? fields.seed.valueAsNumber : null,
      label: fields.class.value,
      truncation: fields.truncation.valueAsNumber,
      edits: sliders.map((slider) => slider.valueAsNumber),
    };
  }

  // Each canvas with what it should show. The main picture is first, so it is served first.
  function wanted() {
    const thumbnails = gallery.map((canvas, offset) => {
      const seed = (galleryStart + offset) % SEED_COUNT;
      canvas.parentElement.ariaLabel = `Seed ${seed}`;
      return [canvas, { ...chosen(), seed, edits: sliders.map(() => 0) }];
    });
    return [[mainCanvas, chosen()], ...thumbnails];
  }

  const shown = new Map();
  const nextStale = () =>
    wanted().find(([canvas, spec]) => shown.get(canvas) !== JSON.stringify(spec));
  let main = null; // what the main canvas shows
  async function refresh() {
    for (const output of form.querySelectorAll("output"))
      output.value = output.previousSibling.value;
    const isSeed = fields.seed.validity.valid;
    fields.seed.ariaInvalid = fields.download.disabled = !isSeed;
    document.getElementById("bad-seed").hidden = isSeed;
    if (document.body.ariaBusy === "true") return;
    document.body.ariaBusy = "true";
    for (let stale; (stale = nextStale());) {
      const [canvas, spec] = stale;
      const image =
        spec.seed === null ? new ImageData(MODEL.width, MODEL.height) : await generate(spec);
      if (canvas === mainCanvas) main = { image, seed: spec.seed };
      paint(canvas, image);
      shown.set(canvas, JSON.stringify(spec));
      await new Promise((resolve) => setTimeout(resolve)); // Let the sliders move.
    }
    document.body.ariaBusy = "false";
  }

  // The address holds the picture, so that it can be shared. Each change is one step back.
  function commit() {
    const given = [...new FormData(form)].filter(
      ([name, value]) => !(/^d\d/.test(name) && value === "0"),
    );
    const hash = `#${new URLSearchParams(given)}`;
    if (fields.seed.validity.valid && hash !== location.hash)
      history.pushState({ galleryStart }, "", hash);
    refresh().catch(fail);
  }
  function readAddress() {
    const params = new URLSearchParams(location.hash.slice(1));
    const defaults = { seed: 0, class: MODEL.class_index ?? "", truncation: MODEL.truncation };
    for (const name of [...Object.keys(defaults), ...sliders.map((slider) => slider.name)]) {
      fields[name].value = params.get(name) ?? defaults[name] ?? 0;
    }
    galleryStart = history.state?.galleryStart ?? chosen().seed ?? 0;
    refresh().catch(fail);
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    // A slider takes any value from an address or an export, and is rounded only when moved.
    const { decimals } = target.dataset;
    if (decimals) target.value = Number(target.valueAsNumber.toFixed(decimals));
    refresh().catch(fail);
  });
  form.addEventListener("change", commit);
  fields.shuffle.addEventListener("click", () => {
    fields.seed.value = galleryStart = Math.floor(Math.random() * 1e6);
    commit();
  });
  fields.clear.addEventListener("click", () => {
    for (const slider of sliders) slider.value = 0;
    commit();
  });
  fields.download.addEventListener("click", () => download(main.image, main.seed));
  addEventListener("popstate", readAddress);
  readAddress();
  statusLine.hidden = true;
  document.querySelector("main").hidden = false;
}

function fail(error) {
  statusLine.hidden = false;
  statusLine.textContent =
    `The model could not be run (${error.message ?? error}). ` +
    "Reload the page, or try a current version of Chrome, Firefox or Safari.";
}

loadGenerator().then(start).catch(fail);
