"use strict";
// Names come from the user's model, so they only ever go into textContent.

// A chart is drawn in its element's own pixels, so text has one size at any width.
function boxOf(svg, left = 44) {
  const { width, height } = svg.getBoundingClientRect();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`); // so that it shrinks to fit on paper
  return { height, left, right: width - 14, top: 22, bottom: height - 34 };
}

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function brief(value) {
  if (value > 0 && value < 0.1) return value.toExponential(1).replace(".0e", "e");
  const thousands = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), 5);
  return Number((value / 1000 ** thousands).toPrecision(3)) + ["", ..."kMGTP"][thousands];
}

const plain = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

function linear(low, high, from, to) {
  const range = high - low || 1;
  const rough = range / Math.min(Math.max(Math.abs(to - from) / 40, 2), 8);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step) || 0; // not -0
  const count = Math.floor((low + range) / step) - first + 1;
  const scale = (value) => from + ((to - from) * (value - low)) / range;
  scale.ticks = Array.from({ length: count }, (_, index) => (first + index) * step);
  return scale;
}

function logarithmic(values, from, to) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), powers[0] ?? -8));
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), low + 1));
  const scale = (value) =>
    from + ((to - from) * (Math.max(Math.log10(value), low) - low)) / (high - low);
  const every = Math.ceil((high - low) / 8);
  const count = Math.floor((high - low) / every) + 1;
  scale.ticks = Array.from({ length: count }, (_, index) => 10 ** (low + index * every));
  return scale;
}

function frame(svg, box, { xName, yName = "", xTicks, y, legend = [] }) {
  svg.replaceChildren();
  for (const tick of y?.ticks ?? []) {
    add(svg, "line", { class: "grid", x1: box.left, x2: box.right, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: box.left - 6, y: y(tick) + 4, "text-anchor": "end" }, brief(tick));
  }
  for (const [x, label] of xTicks) {
    add(svg, "line", { class: "grid", x1: x, x2: x, y1: box.top, y2: box.bottom + 3 });
    add(svg, "text", { x, y: box.bottom + 16, "text-anchor": "middle" }, label);
  }
  add(svg, "text", { x: box.right, y: box.height - 4, "text-anchor": "end" }, xName);
  add(svg, "text", { x: 0, y: 12 }, yName);
  const keys = svg.parentNode.querySelector(".legend");
  keys.replaceChildren();
  for (const name of legend) add(keys, "span", { class: name }, name);
}

const NARROWEST = 3; // pixels of a column; a thinner one fades to nothing

// The steps that get a column. With too many, each is the one of its neighbours that `weighs` most.
function thinned(steps, box, weighs) {
  const size = Math.max(Math.ceil((NARROWEST * steps.length) / Math.max(box.right - box.left, 1)), 1);
  const shown = Array.from({ length: Math.ceil(steps.length / size) }, (_, at) =>
    steps.slice(at * size, (at + 1) * size).reduce((a, b) => (weighs(b) > weighs(a) ? b : a)),
  );
  return [shown, size > 1 ? `step: the highest of each ${size}` : "step"];
}

// A chart with one column a step. `draw` fills each, and returns its tooltip.
function byStep(svg, box, steps, options, draw) {
  const width = (box.right - box.left) / steps.length;
  const middle = (at) => box.left + (at + 0.5) * width;
  const xTicks = linear(0, steps.length, box.left, box.right)
    .ticks.filter((at) => at in steps)
    .map((at) => [middle(at), steps[at].index]);
  frame(svg, box, { xTicks, ...options });
  steps.forEach((step, at) => {
    const group = add(svg, "g", { "data-step": step.index });
    const column = { x: middle(at) - width / 2, y: box.top, width, height: box.bottom - box.top };
    add(group, "rect", { class: step.failed ? "column failed" : "column", ...column });
    add(group, "title", {}, `${step.label}\n${draw(group, step, middle(at), Math.min(width, 60))}`);
  });
  return middle;
}

function drawErrors(svg, every) {
  const box = boxOf(svg);
  const [steps, xName] = thinned(every, box, (step) => (step.failed ? Infinity : step.error));
  const y = logarithmic(steps.flatMap((step) => [step.error, step.drift]), box.bottom, box.top);
  const middle = byStep(svg, box, steps, { y, xName, legend: ["error", "drift"] }, (group, step, x) => {
    if (step.error) add(group, "circle", { class: "error", cx: x, cy: y(step.error), r: 2.6 });
    return step.checked;
  });
  const points = steps.flatMap((step, at) => (step.drift ? [middle(at), y(step.drift)] : []));
  add(svg, "polyline", { class: "curve", points });
}

function drawTimes(svg, every) {
  const box = boxOf(svg);
  const costs = ["wait", "launch", "copy"].filter((cost) => every.some((step) => step[cost]));
  const total = (step) => costs.reduce((sum, cost) => sum + step[cost], step.own);
  const isCrowded = NARROWEST * every.length > box.right - box.left;
  const [steps, xName] = thinned(isCrowded ? every.filter(total) : every, box, total);
  // A long copy would flatten every kernel, so it is cut off, and its length is written beside it.
  const kernels = largest(steps.map((step) => total(step) - step.copy)) || Infinity;
  const most = 1.05 * Math.min(largest(steps.map(total)), 2 * kernels);
  const y = linear(0, most, box.bottom, box.top);
  const longest = steps.find((step) => total(step) > most && total(step) === largest(steps.map(total)));
  const legend = new Set([...steps.filter((step) => step.own).map((step) => step.unit), ...costs]);
  byStep(svg, box, steps, { y, xName, yName: "µs", legend }, (group, step, middle, room) => {
    const [x, width] = [middle - 0.4 * room, 0.8 * room];
    let low = 0;
    for (const [name, us] of [[step.unit, step.own], ...costs.map((cost) => [cost, step[cost]])]) {
      const high = Math.min(low + us, most);
      add(group, "rect", { class: name, x, width, y: y(high), height: y(low) - y(high) });
      low = high;
    }
    if (step === longest) {
      const anchor = middle > box.right / 2 ? "end" : "start";
      add(group, "text", { x: middle, y: box.top - 4, "text-anchor": anchor }, `copy: ${plain(step.copy)} µs`);
    }
    if (step.floor) add(group, "path", { class: "floor", d: `M${x} ${y(step.floor)}h${width}` });
    return step.timed;
  });
}

function drawRoofline(svg, steps, peaks) {
  const box = boxOf(svg);
  const rateOf = (step) => (step.macs / (step.own + step.wait)) * 1e6;
  const dots = steps
    .filter((step) => step.macs && step.bytes && step.own)
    .map((step) => ({ step, intensity: step.macs / step.bytes, rate: rateOf(step) }));
  const ridge = peaks.macs_per_us / peaks.bytes_per_us;
  const roof = (intensity) => Math.min(peaks.macs_per_us, intensity * peaks.bytes_per_us) * 1e6;
  const x = logarithmic([ridge / 2, 2 * ridge, ...dots.map((dot) => dot.intensity)], box.left, box.right);
  const corners = [x.ticks[0], ridge, x.ticks.at(-1)];
  const y = logarithmic([...corners.map(roof), ...dots.map((dot) => dot.rate)], box.bottom, box.top);
  const xTicks = x.ticks.map((tick) => [x(tick), brief(tick)]);
  const legend = new Set(dots.map((dot) => dot.step.unit));
  frame(svg, box, { xName: "MACs a byte", yName: "MACs a second", xTicks, y, legend });
  add(svg, "polyline", { class: "roof", points: corners.flatMap((at) => [x(at), y(roof(at))]) });
  for (const { step, intensity, rate } of dots) {
    const place = { cx: x(intensity), cy: y(rate), r: 4, "data-step": step.index };
    const dot = add(svg, "circle", { class: `dot ${step.unit}`, ...place });
    add(dot, "title", {}, `${step.label}\n${brief(rate)} MACs a second`);
  }
}

function drawTimeline(svg, { tracks, length, waits }) {
  const box = boxOf(svg, 96);
  const lead = largest(tracks.map((track) => -track.bars[0][0]));
  const x = linear(-lead, length, box.left, box.right);
  const xTicks = tracks.length ? x.ticks.map((tick) => [x(tick), plain(tick)]) : [];
  const xName = tracks.length ? "µs from the step's start" : "No kernel runs in this step.";
  frame(svg, box, { xName, xTicks, legend: waits.length ? ["wait"] : [] });
  if (!tracks.length) return;
  const bar = (name, start, us, y, height, tooltip) => {
    const place = { x: x(start), y, width: Math.max(x(start + us) - x(start), 0.4), height };
    add(add(svg, "rect", { class: name, ...place }), "title", {}, `${tooltip}: ${plain(us)} µs`);
  };
  for (const [start, us] of waits) bar("wait", start, us, box.top, box.bottom - box.top, "Barrier");
  const pitch = Math.min((box.bottom - box.top) / tracks.length, 36);
  tracks.forEach(({ core, pipe, bars }, row) => {
    const y = box.top + row * pitch;
    add(svg, "text", { x: box.left - 6, y: y + pitch / 2 + 4, "text-anchor": "end" }, `${core} ${pipe}`);
    bars.forEach(([start, us, name], index) =>
      bar(index % 2 ? `${pipe} odd` : pipe, start, us, y + 0.12 * pitch, 0.76 * pitch, name),
    );
  });
  for (const [name, at] of [["start", x(0)], ["end", x(length)]]) {
    add(svg, "line", { class: "edge", x1: at, x2: at, y1: box.top - 5, y2: box.bottom });
    add(svg, "text", { x: at, y: box.top - 9, "text-anchor": "middle" }, name);
  }
}
