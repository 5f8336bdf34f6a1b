"use strict";

/** The 32-bit outputs of MT19937, seeded as NumPy's RandomState seeds it. */
function* mersenneTwister(seed) {
  const SIZE = 624;
  const state = new Uint32Array(SIZE);
  state[0] = seed;
  for (let i = 1; i < SIZE; i++) {
    state[i] = Math.imul(1812433253, state[i - 1] ^ (state[i - 1] >>> 30)) + i;
  }
  for (let i = 0; ; i = (i + 1) % SIZE) {
    const joined = (state[i] & 0x80000000) | (state[(i + 1) % SIZE] & 0x7fffffff);
    state[i] = state[(i + 397) % SIZE] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
    let y = state[i];
    y ^= y >>> 11;
    y ^= (y << 7) & 0x9d2c5680;
    y ^= (y << 15) & 0xefc60000;
    yield (y ^ (y >>> 18)) >>> 0;
  }
}

/** numpy.random.RandomState(seed).randn(count), which uses Marsaglia's polar method. */
function latentOf(seed, count) {
  const words = mersenneTwister(seed);
  const bits = (width) => words.next().value >>> (32 - width);
  const uniform = () => (2 * (bits(27) * 2 ** 26 + bits(26))) / 2 ** 53 - 1;
  const normals = [];
  while (normals.length < count) {
    const [x, y] = [uniform(), uniform()];
    const squaredRadius = x * x + y * y;
    if (squaredRadius >= 1 || squaredRadius === 0) continue;
    const scale = Math.sqrt((-2 * Math.log(squaredRadius)) / squaredRadius);
    normals.push(scale * y, scale * x);
  }
  return Float32Array.from(normals.slice(0, count));
}
