// A spec is all that decides one picture. It is the same in the address, in requests and in stars.

import { query } from "./api.js";

export const DEFAULT_TRUNCATION = 1;
export const DEFAULT_SPREAD = 0.3;
export const MAX_SEED = 2 ** 32 - 1;

/** What choosing another picture removes from the address. */
export const NO_SELECTION = Object.fromEntries(
  ["seed", "latent", "variation", "edit", "mix", "page"].map((name) => [name, null]),
);

/** The spec that these parameters mean, without those that have no effect on it. */
export function specOf(params) {
  const { run, checkpoint, seed, latent, variation, edit, mix } = params;
  // A saved latent has its class and its truncation in it.
  const source = latent
    ? { latent }
    : { seed, class: params.class, truncation: params.truncation ?? DEFAULT_TRUNCATION };
  const spread = variation == null ? null : (params.spread ?? DEFAULT_SPREAD);
  const mix_from = mix == null ? null : params.mix_from;
  return Object.fromEntries(
    query({ run, checkpoint, ...source, variation, spread, edit, mix, mix_from }),
  );
}

/** For a request that must miss the cache, and fail, if another model has replaced this one. */
export function pinned(params, model) {
  return { ...specOf(params), weights: model.weights, v: model.v };
}

export function firstSeed({ from }) {
  return Math.min(MAX_SEED, Math.abs(parseInt(from)) || 0);
}

/** The name of a seed's class. Unless one is chosen, seeds take the classes in turn. */
export function classOf(spec, { classes }) {
  return classes[spec.class ?? spec.seed % classes.length];
}

export function keyOf(params) {
  return query(specOf(params)).toString();
}

export function titleOf({ seed, latent, variation, edit, mix }) {
  return [
    latent ? (latent.startsWith("photo") ? "Your photo" : "Saved picture") : `Seed ${seed}`,
    variation != null && `variation ${variation}`,
    edit && "edited",
    mix != null && `mixed with ${mix}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** "0:+2,3:-1" as a Map from direction to amount. */
export function parseEdits(text) {
  return new Map(text ? text.split(",").map((part) => part.split(":").map(Number)) : []);
}

export function withEdit(text, direction, amount) {
  return [...parseEdits(text).set(direction, amount)]
    .filter(([, value]) => value)
    .sort(([a], [b]) => a - b)
    .map(([index, value]) => `${index}:${signed(value)}`)
    .join(",");
}

export function signed(value) {
  return value > 0 ? `+${value}` : String(value);
}
