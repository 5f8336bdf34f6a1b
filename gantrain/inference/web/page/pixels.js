"use strict";

/** From [1, channels, height, width] in [-1, 1]. Grey and colour may each have alpha. */
function toImageData({ data, dims: [, channels, height, width] }) {
  const image = new ImageData(width, height);
  const area = width * height;
  const planes = [
    ...(channels < 3 ? [0, 0, 0] : [0, 1, 2]),
    ...(channels % 2 ? [] : [channels - 1]),
  ];
  image.data.fill(255);
  planes.forEach((plane, channel) => {
    for (let i = 0; i < area; i++) {
      image.data[4 * i + channel] = Math.floor(data[plane * area + i] * 127.5 + 128);
    }
  });
  return image;
}
