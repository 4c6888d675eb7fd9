// Field names, model names and alarm messages are untrusted, so all text is written with textContent.
const STALE_SECONDS = 60;
const REFRESH_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 5000;
const CHALLENGER_COLORS = ["#1a9c74", "#9b62c9", "#c9588f", "#a08a1c", "#3aa6b9"];
const CHART_MARGIN = { left: 40, right: 4, top: 6, bottom: 18 };
const DRIFT_LABEL_WIDTH = 30;
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];
// By element id, the update's key that the small chart plots.
const SMALL_CHART_KEYS = { throughput: "samples_per_second", lag: "lag", rejects: "rejected" };
// Updates of 0.2.0 have no `alarms`, and report this condition only as `join.stalled`.
const STALLED_ALARM = { name: "labels_stalled", message: "labels have stopped arriving, so timeouts are held. Check their producer" };

let renderedBannerJson = null;

const getElement = (id) => document.getElementById(id);
const formatInteger = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en"));
const formatDecimal = (value, digits = 3) => (value == null ? "–" : value.toFixed(digits));
const formatPercent = (value) => (value == null ? "–" : `${(100 * value).toFixed(1)}%`);
const formatCompact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 4 });
const formatTime = (timestamp) => `${timestamp.slice(0, 19).replace("T", " ")} UTC`;
const formatTitle = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");

function formatAge(seconds) {
  const [unitSeconds, unit] = TIME_UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / unitSeconds), 0)} ${unit} ago`;
}

function appendElement(parent, tag, text = "", attributes = {}) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function clearElement(id) {
  const element = getElement(id);
  element.replaceChildren();
  return element;
}

// Return about `count` round tick values that cover the range from 0 to `maximum`.
function computeTicks(maximum, count) {
  const minimumStep = maximum / count;
  const magnitude = 10 ** Math.floor(Math.log10(minimumStep));
  const step = [1, 2, 5, 10].find((factor) => factor * magnitude >= minimumStep) * magnitude;
  return Array.from({ length: Math.ceil(maximum / step) + 1 }, (_, index) => index * step);
}

// Return the chart's size and sample range, with the functions that map data to pixels.
function createScale(svg, points, maximum) {
  const { width, height } = svg.getBoundingClientRect();
  const { left, right, top, bottom } = CHART_MARGIN;
  const firstSample = points[0].samples;
  const lastSample = points.at(-1).samples;
  const sampleRange = lastSample - firstSample;
  const toX = (samples) => left + (width - left - right) * (sampleRange > 0 ? (samples - firstSample) / sampleRange : 0.5);
  const toY = (value) => top + (height - top - bottom) * (1 - value / maximum);
  return { width, height, firstSample, lastSample, toX, toY };
}

function drawAxes(svg, { width, height, firstSample, lastSample, toY }, ticks) {
  const { left } = CHART_MARGIN;
  for (const tick of ticks) {
    const y = toY(tick);
    appendElement(svg, "line", "", { x1: left, x2: width, y1: y, y2: y });
    appendElement(svg, "text", formatCompact(tick), { x: left - 6, y: y + 4, "text-anchor": "end" });
  }
  appendElement(svg, "text", formatCompact(firstSample), { x: left, y: height - 2 });
  appendElement(svg, "text", `${formatCompact(lastSample)} samples`, { x: width, y: height - 2, "text-anchor": "end" });
}

function drawDriftMarkers(svg, { width, firstSample, toX, toY }, driftSamples) {
  let lastLabelX = -Infinity;
  for (const x of driftSamples.filter((samples) => samples >= firstSample).map(toX)) {
    appendElement(svg, "line", "", { class: "drift", x1: x, x2: x, y1: CHART_MARGIN.top, y2: toY(0) });
    if (x - lastLabelX < DRIFT_LABEL_WIDTH + 4 || x > width - DRIFT_LABEL_WIDTH) continue;
    appendElement(svg, "text", "drift", { class: "drift", x: x + 3, y: toY(0) - 5 });
    lastLabelX = x;
  }
}

function drawSeries(svg, { toX, toY }, points, { getValue, color, strokeWidth = 1.5 }) {
  const vertices = points
    .filter((point) => getValue(point) != null)
    .map((point) => `${toX(point.samples)},${toY(getValue(point))}`);
  if (!vertices.length) return;
  // A single vertex is drawn as a dot: a zero-length line with round caps.
  const attributes = { d: `M${vertices.join("L")}h0`, "stroke-width": vertices.length > 1 ? strokeWidth : 7 };
  appendElement(svg, "path", "", attributes).style.stroke = color;
}

function drawChart(id, points, seriesList, { tickCount = 2, minimumRange = 2, driftSamples = [] } = {}) {
  const svg = clearElement(id);
  const values = seriesList.flatMap(({ getValue }) => points.map(getValue)).filter((value) => value != null);
  if (!values.length) {
    appendElement(svg, "text", "No data for this source", { x: 0, y: svg.getBoundingClientRect().height / 2 });
    return;
  }
  const ticks = computeTicks(Math.max(...values, minimumRange), tickCount);
  const scale = createScale(svg, points, ticks.at(-1));
  drawAxes(svg, scale, ticks);
  drawDriftMarkers(svg, scale, driftSamples);
  for (const series of seriesList.toReversed()) drawSeries(svg, scale, points, series);
}

function renderTiles(id, entries) {
  const list = clearElement(id);
  for (const [title, value] of entries) {
    const tile = appendElement(list, "div");
    appendElement(tile, "dt", title);
    appendElement(tile, "dd", value);
  }
}

function renderSummary(latest) {
  const target = latest.label ? `${latest.label} = ${latest.positive}` : "whether a label message arrives";
  getElement("model").textContent = `${latest.model} · version ${latest.version} · predicts ${target}`;
  renderTiles("summary", [
    ["Samples", formatInteger(latest.samples)],
    ["Rolling loss", formatDecimal(latest.rolling_log_loss)],
    ["Served loss", formatDecimal(latest.served_log_loss)],
    ["Accuracy", formatPercent(latest.rolling_accuracy)],
    ["AUC", formatDecimal(latest.rolling_auc)],
    ["Predicted rate", formatPercent(latest.predicted_rate)],
    ["Observed rate", formatPercent(latest.observed_rate)],
  ]);
}

function renderLosses(points, latest) {
  const seriesList = [
    { name: "rolling", getValue: (point) => point.rolling_log_loss, color: "var(--blue)", strokeWidth: 2.5 },
    { name: "served", getValue: (point) => point.served_log_loss, color: "var(--orange)", strokeWidth: 2 },
    ...Object.keys(latest.challengers).map((name, index) => ({
      name,
      getValue: (point) => point.challengers[name]?.rolling_log_loss,
      color: CHALLENGER_COLORS[index % CHALLENGER_COLORS.length],
    })),
    { name: "base rate", getValue: (point) => point.baseline_log_loss, color: "var(--muted)" },
  ];
  const legend = clearElement("legend");
  for (const { name, getValue, color } of seriesList) {
    const item = appendElement(legend, "li");
    appendElement(item, "i").style.background = color;
    appendElement(item, "span", `${name} ${formatDecimal(getValue(latest))}`);
  }
  const driftSamples = [...new Set(points.flatMap((point) => point.drift.at_samples))];
  drawChart("loss", points, seriesList, { tickCount: 6, minimumRange: 0.01, driftSamples });
}

function renderWeights(largestWeights) {
  const table = clearElement("weights");
  for (const { name, weight, effect } of largestWeights) {
    const row = appendElement(table, "tr", "", { title: `${name}: ${weight} per unit` });
    appendElement(row, "td", name);
    const bar = appendElement(appendElement(row, "td"), "i");
    bar.style.width = `${100 * Math.abs(effect / largestWeights[0].effect) || 0}%`;
    bar.style.background = effect > 0 ? "var(--blue)" : "var(--orange)";
    appendElement(row, "td", (effect > 0 ? "+" : "") + formatDecimal(effect, 2));
  }
}

function renderSmallCharts(points, latest) {
  for (const [id, key] of Object.entries(SMALL_CHART_KEYS)) {
    getElement(`${id}-latest`).textContent = formatInteger(latest[key]);
    drawChart(id, points, [{ getValue: (point) => point[key], color: "var(--blue)" }]);
  }
}

function renderJoin(join) {
  const { stalled, ...counters } = join ?? {};
  getElement("join").hidden = !join;
  renderTiles("join", Object.entries(counters).map(([key, count]) => [formatTitle(key), formatInteger(count)]));
}

function renderBanner(latest) {
  const alarms = latest.alarms ?? (latest.join?.stalled ? [STALLED_ALARM] : []);
  const heldSince = latest.held_since;
  // Rebuilding an unchanged banner would clear the text selection and repeat the ARIA alert.
  const bannerJson = JSON.stringify([alarms, heldSince]);
  if (bannerJson === renderedBannerJson) return;
  renderedBannerJson = bannerJson;
  getElement("banner").hidden = !alarms.length && !heldSince;
  const holdText = heldSince ? `The model has been held since ${formatTime(heldSince)}. Subscribers keep the weights from before the alarm.` : "";
  Object.assign(getElement("hold"), { textContent: holdText, hidden: !heldSince });
  const list = clearElement("alarms");
  list.hidden = !alarms.length;
  for (const { name, message } of alarms) {
    const item = appendElement(list, "li");
    appendElement(item, "b", name);
    appendElement(item, "span", `: ${message}`);
  }
}

function renderStatus(text, isLive) {
  Object.assign(getElement("status"), { textContent: text, className: isLive ? "live" : "stale" });
}

function describeState(age, connected) {
  if (!connected) return "Stale: cannot read the output";
  return age > STALE_SECONDS ? "Stale" : "Live";
}

function renderDashboard({ points, largest, age, connected }) {
  const latest = points.at(-1);
  if (!latest) return renderStatus("Waiting for the first model", false);
  const state = describeState(age, connected);
  renderStatus(`${state} · published ${formatAge(age)}`, state === "Live");
  document.querySelector("main").hidden = false;
  renderBanner(latest);
  renderSummary(latest);
  renderLosses(points, latest);
  renderWeights(largest);
  renderSmallCharts(points, latest);
  renderJoin(latest.join);
}

async function refreshDashboard() {
  const request = fetch("history", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const snapshot = await request.then((response) => response.json(), () => null);
  setTimeout(refreshDashboard, REFRESH_INTERVAL_MS);
  if (snapshot) renderDashboard(snapshot);
  else renderStatus("Stale: the server does not respond", false);
}

refreshDashboard();
