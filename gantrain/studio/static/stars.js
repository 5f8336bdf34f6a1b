// The starred pictures of the model that is being explored.

import { send } from "./api.js";
import { keyOf, pinned } from "./spec.js";

export class Stars {
  #model;
  #ids;
  revision = 0;

  constructor(model, stars, onChange) {
    this.#ids = new Map(stars.map(({ id, spec }) => [keyOf(spec), id]));
    this.#model = model;
    this.onChange = onChange;
  }

  has(params) {
    return this.#ids.has(keyOf(params));
  }

  async toggle(params) {
    const key = keyOf(params);
    if (this.#ids.has(key)) {
      await send("PUT", `stars/${this.#ids.get(key)}`, { run: params.run, starred: false });
      this.#ids.delete(key);
    } else {
      this.#ids.set(key, (await send("POST", "stars", pinned(params, this.#model))).id);
    }
    this.revision++;
    this.onChange();
  }
}
