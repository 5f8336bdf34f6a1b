// The starred pictures of the run that is being explored.

import { get, send } from "./api.js";
import { keyOf, specOf } from "./spec.js";

export class Stars {
  #ids;
  revision = 0;

  static async load(run, signal, onChange) {
    return new Stars((await get("stars", { run }, signal)).groups, onChange);
  }

  constructor(groups, onChange) {
    const stars = groups.flatMap((group) => group.stars);
    this.#ids = new Map(stars.map((star) => [keyOf(star.spec), star.id]));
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
      this.#ids.set(key, (await send("POST", "stars", specOf(params))).id);
    }
    this.revision++;
    this.onChange();
  }
}
