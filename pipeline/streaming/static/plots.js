// Canvas drawing for the dashboard.

export const MAX_ROWS = 200;
export const FULL_SPAN = [0, 1];
const ZOOM_STEPS = 32;
const TARGET_LEVEL = 170;
const MARGIN = { left: 40, right: 8, top: 8, bottom: 22 };
const NO_MARGIN = { left: 0, right: 0, top: 0, bottom: 0 };
const COLOUR_STOPS = [[8, 10, 28], [30, 32, 96], [110, 44, 132], [212, 78, 96], [250, 168, 70], [254, 250, 200]];

const COLOUR_MAP = Array.from({ length: 256 }, (_, level) => {
  const position = (level / 256) * (COLOUR_STOPS.length - 1);
  const [low, high] = COLOUR_STOPS.slice(Math.floor(position));
  return [...low.map((value, channel) => value + (high[channel] - value) * (position % 1)), 255];
});

const getThemeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const toSpanFraction = ([start, end], value) => (value - start) / (end - start);
const formatAge = (rows, row) => `−${(rows.at(-1).time - row.time).toFixed(0)} s`;

/** Return the colour of `label`. Hues advance by the golden angle, so they stay distinct. */
export function getClassColour(label, classes) {
  const index = classes.indexOf(label);
  return index < 0 ? getThemeColour("muted") : `oklch(0.66 0.15 ${(250 + index * 137.5) % 360})`;
}

/** Return a waterfall row's pixels, and the span of its strong returns as fractions of the width. */
export function decodeWaterfallRow(base64) {
  const levels = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const pixels = new ImageData(levels.length, 1);
  for (const [bin, level] of levels.entries()) pixels.data.set(COLOUR_MAP[level], 4 * bin);
  const isTarget = (level) => level >= TARGET_LEVEL;
  return { pixels, start: levels.findIndex(isTarget) / levels.length, end: (levels.findLastIndex(isTarget) + 1) / levels.length };
}

/** Return the span of the range window that contains the target, quantised to prevent jitter. */
export function computeTargetSpan(rows) {
  if (!rows.length) return FULL_SPAN;
  const start = Math.floor(ZOOM_STEPS * Math.min(...rows.map((row) => row.start))) - 1;
  const end = Math.ceil(ZOOM_STEPS * Math.max(...rows.map((row) => row.end))) + 1;
  return [Math.max(start / ZOOM_STEPS, 0), Math.min(end / ZOOM_STEPS, 1)];
}

/** Clear `canvas`. `toX` and `toY` map fractions from 0 to 1, from the bottom left, to pixels. */
function createPlot(canvas, margin = MARGIN) {
  const { clientWidth, clientHeight } = canvas;
  canvas.width = clientWidth * devicePixelRatio;
  canvas.height = clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "11px system-ui, sans-serif", lineJoin: "round" });
  const width = clientWidth - margin.left - margin.right;
  const height = clientHeight - margin.top - margin.bottom;
  const toX = (fraction) => margin.left + fraction * width;
  const toY = (fraction) => margin.top + (1 - fraction) * height;
  return { context, width, height, toX, toY };
}

function drawLine({ context, toX, toY }, points, strokeStyle, lineWidth = 1.5) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(toX(x), toY(y));
  Object.assign(context, { strokeStyle, lineWidth }).stroke();
}

function drawArea(plot, points, colour) {
  const { context, toX, toY } = plot;
  drawLine(plot, points, colour);
  context.lineTo(toX(points.at(-1)[0]), toY(0));
  context.lineTo(toX(points[0][0]), toY(0));
  Object.assign(context, { fillStyle: colour, globalAlpha: 0.12 }).fill();
  context.globalAlpha = 1;
}

function drawDot({ context, toX, toY }, x, y, radius, colour) {
  context.beginPath();
  context.arc(toX(x), toY(y), radius, 0, 2 * Math.PI);
  context.fillStyle = colour;
  context.fill();
}

function drawText({ context }, text, left, top, textAlign) {
  Object.assign(context, { fillStyle: getThemeColour("muted"), textAlign }).fillText(text, left, top);
}

function drawGridLines(plot, formatTick) {
  for (const y of [0, 0.5, 1]) {
    drawLine(plot, [[0, y], [1, y]], getThemeColour("line"), 1);
    drawText(plot, formatTick(y), plot.toX(0) - 6, plot.toY(y) + 4, "right");
  }
}

function drawRangeAxis(plot, { cells, resolution_m }, span) {
  const [start, end] = span.map((fraction) => fraction * cells * (resolution_m ?? 1));
  const getTickX = (tick) => plot.toX(toSpanFraction([start, end], tick));
  const minStep = (end - start) / Math.max(plot.width / 90, 2);
  const decade = 10 ** Math.floor(Math.log10(minStep));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= minStep);
  for (let tick = Math.ceil(start / step) * step; getTickX(tick) < plot.toX(1) - 70; tick += step) {
    drawText(plot, +tick.toPrecision(6), getTickX(tick), plot.toY(0) + 15, "center");
  }
  drawText(plot, resolution_m ? "range, m" : "range cell", plot.toX(1), plot.toY(0) + 15, "right");
}

function drawHeatmap({ context, toX, toY, width, height }, rows, rowCount, [start, end]) {
  context.fillStyle = `rgb(${COLOUR_STOPS[0]})`;
  context.fillRect(toX(0), toY(1), width, height);
  if (!rows.length) return;
  const image = new OffscreenCanvas(rows[0].pixels.width, rowCount);
  const imageContext = image.getContext("2d");
  for (const [index, row] of rows.slice(-rowCount).reverse().entries()) imageContext.putImageData(row.pixels, 0, index);
  context.drawImage(image, start * image.width, 0, (end - start) * image.width, rowCount, toX(0), toY(1), width, height);
}

export function drawThumbnail(canvas, rows, span) {
  drawHeatmap(createPlot(canvas, NO_MARGIN), rows, MAX_ROWS / 2, span);
}

export function drawWaterfall(canvas, rows, view, span) {
  const plot = createPlot(canvas);
  drawHeatmap(plot, rows, MAX_ROWS, span);
  drawRangeAxis(plot, view, span);
  for (const offset of [0, MAX_ROWS / 2, MAX_ROWS - 1].filter((offset) => offset < rows.length)) {
    const text = offset ? formatAge(rows, rows.at(-1 - offset)) : "now";
    drawText(plot, text, plot.toX(0) - 6, plot.toY(1 - offset / MAX_ROWS) + 4, "right");
  }
}

export function drawOverlay(canvas, detail, view, span) {
  const plot = createPlot(canvas);
  drawGridLines(plot, (fraction) => fraction.toFixed(1));
  drawRangeAxis(plot, view, span);
  plot.context.beginPath();
  plot.context.rect(plot.toX(0), 0, plot.width, plot.toY(0));
  plot.context.clip();
  const getX = (index, count) => toSpanFraction(span, (index + 0.5) / count);
  for (const [{ line, centres }, colourName] of [[detail.support, "support"], [detail.profile, "accent"]]) {
    const colour = getThemeColour(colourName);
    drawArea(plot, line.map((value, index) => [getX(index, line.length), value]), colour);
    for (const [cell, amplitude] of centres) drawDot(plot, getX(cell, view.cells), amplitude, 3.5, colour);
  }
}

export function drawHistory(canvas, rows, classes) {
  const plot = createPlot(canvas, { ...MARGIN, top: 22 });
  const getX = (index) => 1 - (rows.length - index - 0.5) / MAX_ROWS;
  drawGridLines(plot, (fraction) => `${100 * fraction}%`);
  for (const [index, row] of rows.entries()) {
    plot.context.fillStyle = getClassColour(row.track_label, classes);
    plot.context.fillRect(plot.toX(getX(index) - 0.5 / MAX_ROWS), 2, plot.width / MAX_ROWS + 0.6, 11);
    if (row.outcome !== "no_target") drawDot(plot, getX(index), row.confidence, 2, getClassColour(row.label, classes));
  }
  drawLine(plot, rows.map((row, index) => [getX(index), row.track_confidence]), getThemeColour("text"));
  drawText(plot, "now", plot.toX(1), plot.toY(0) + 15, "right");
  if (rows.length > MAX_ROWS / 5) drawText(plot, formatAge(rows, rows[0]), plot.toX(getX(0)), plot.toY(0) + 15, "left");
}

/** Draw `values` right-aligned on an axis of `pointCount` points, scaled to at least `minScale`. */
export function drawSparkline(canvas, values, pointCount, minScale) {
  const plot = createPlot(canvas, { ...NO_MARGIN, top: 2, bottom: 2 });
  const scale = Math.max(minScale, ...values);
  const points = values.map((value, index) => [1 - (values.length - 1 - index) / pointCount, value / scale]);
  drawLine(plot, [[0, 0], [1, 0]], getThemeColour("line"), 1);
  drawArea(plot, points, getThemeColour("accent"));
}
