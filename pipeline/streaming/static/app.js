// Polls the stream and updates the page. Strings from the server are never parsed as HTML.

import * as plots from "./plots.js";

const POLL_INTERVAL_MS = 200;
const POLLS_PER_TRACE = 5;
const SPARKLINE_POINT_COUNT = 30_000 / POLL_INTERVAL_MS;
const WARNING_EVENTS = ["disconnected", "refused", "rejected", "dropped", "llm_paused", "write_failed"];

const panels = new Map();
const statusHistory = [];
let serial = 0;
let selectedId = 0;
/** The selected track, by name, because a track that ends and restarts gets a new panel id. */
let selection = null;

const getElement = (id) => document.getElementById(id);
const formatCount = (number) => Math.round(number).toLocaleString("en");
const formatPercent = (fraction) => `${Math.min(Math.round(100 * fraction), 99)}%`;
const formatMs = (ms) => (ms < 10 ? ms.toFixed(2) : ms < 100 ? ms.toFixed(1) : formatCount(ms));
const formatTime = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");
const formatLabel = (label) => label ?? "unknown";

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function createLegendKey(label, classes, suffix = "") {
  const key = createElement("span", "key", formatLabel(label) + suffix);
  key.style.setProperty("--key", plots.getClassColour(label, classes));
  return key;
}

/** Replace the children of an element or id only if they differ, to keep selection and scroll. */
function setContent(target, ...children) {
  const element = typeof target === "string" ? getElement(target) : target;
  const replacement = createElement("div", "", ...children);
  if (replacement.innerHTML !== element.innerHTML) element.replaceChildren(...replacement.childNodes);
}

async function fetchJson(path, options) {
  const response = await fetch(new URL(path, location.origin + location.pathname), options);
  if (!response.ok && response.status !== 400) throw new Error(`status ${response.status}`);
  return response.json();
}

function selectPanel({ id, track, track_json }, isExplicit) {
  selectedId = id;
  selection = { track, track_json, isExplicit };
  renderEnrolForm();
}

/** Find the selected track's panel. Only an automatic selection may change, while the form is empty. */
function restoreSelection(view) {
  const selected = view.panels.find((panel) => panel.track_json === selection?.track_json);
  selectedId = selected?.id ?? 0;
  const isFixed = selection && (selection.isExplicit || getElement("enrol").elements.label.value);
  if (!selected && !isFixed && view.panels.length) selectPanel(view.panels[0], false);
}

function renderEnrolForm() {
  const panel = panels.get(selectedId);
  const disabledReason = !panel ? "not shown" : panel.ended ? "ended" : panel.has_target ? "" : "no target";
  getElement("enrol").querySelector("button").disabled = Boolean(disabledReason);
  const suffix = disabledReason && ` (${disabledReason})`;
  if (selection) setContent("enrol-track", "Track ", createElement("b", "", selection.track), suffix);
}

function createDecision(panel, classes) {
  if (!panel.has_target) return createElement("span", "muted", "no target");
  return createLegendKey(panel.label, classes, ` ${formatPercent(panel.confidence)}`);
}

function addPanel(id) {
  const panel = { rows: [], heading: createElement("div", ""), canvas: createElement("canvas", "") };
  panel.button = createElement("button", "track", panel.heading, panel.canvas);
  panel.button.onpointerdown = panel.button.onclick = () => selectPanel(panel, true);
  getElement("track-list").append(panel.button);
  panels.set(id, panel);
  return panel;
}

function renderTracks(view) {
  for (const [id, panel] of panels) {
    if (view.panels.some((update) => update.id === id)) continue;
    panel.button.remove();
    panels.delete(id);
  }
  restoreSelection(view);
  for (const update of view.panels) {
    const panel = panels.get(update.id) ?? addPanel(update.id);
    const rows = update.rows.map((row) => ({ ...row, ...plots.decodeWaterfallRow(row.shades) }));
    Object.assign(panel, update, { rows: [...panel.rows, ...rows].slice(-plots.MAX_ROWS) });
    const targetRows = panel.rows.filter((row) => row.outcome !== "no_target");
    panel.span = getElement("zoom").checked ? plots.computeTargetSpan(targetRows) : plots.FULL_SPAN;
    const decision = createDecision(panel, view.classes);
    setContent(panel.heading, createElement("b", "", panel.track), decision);
    panel.button.ariaPressed = String(update.id === selectedId);
    panel.button.classList.toggle("ended", Boolean(panel.ended));
    plots.drawThumbnail(panel.canvas, panel.rows, panel.span);
  }
  const liveCount = view.status.live_tracks;
  setContent("track-count", `${formatCount(liveCount)} live${liveCount > panels.size ? `, ${panels.size} shown` : ""}`);
  getElement("no-tracks").hidden = panels.size > 0;
}

function renderDetail(view) {
  const panel = panels.get(selectedId);
  getElement("detail").hidden = !panel;
  renderEnrolForm();
  if (!panel) return;
  const counts = `${formatCount(panel.answered)} profiles, ${formatCount(panel.dropped)} dropped`;
  setContent("track-name", panel.track);
  setContent("decision", createDecision(panel, view.classes));
  setContent("track-counts", panel.ended ? `${counts}; ended` : counts);
  plots.drawWaterfall(getElement("waterfall"), panel.rows, view, panel.span);
  plots.drawHistory(getElement("history"), panel.rows, view.classes);
  const visibleLabels = new Set(panel.rows.flatMap((row) => (row.outcome === "no_target" ? [] : [row.label, row.track_label])));
  const labels = [...view.classes, null].filter((label) => visibleLabels.has(label));
  setContent("legend", ...labels.map((label) => createLegendKey(label, view.classes)));
  if (!panel.has_target) {
    setContent("support-name", "No support: no target was detected");
    setContent("match-summary");
    getElement("overlay").getContext("2d").reset();
  }
  if (view.detail?.panel !== selectedId) return;
  const { label, similarity, shift } = view.detail;
  setContent("support-name", `Best support: ${label}`);
  setContent("match-summary", `similarity ${similarity.toFixed(2)}, shifted ${shift} cells; dots: scattering centres`);
  plots.drawOverlay(getElement("overlay"), view.detail, view, panel.span);
}

function renderVerdicts({ status: { llm }, classes }) {
  setContent("llm-name", llm?.model ?? "");
  if (!llm) return setContent("llm-state", "No LLM is configured. Add --model PROVIDER/MODEL for explanations.");
  const cost = llm.cost_usd === null ? "price unknown" : `$${llm.cost_usd.toFixed(3)}`;
  const state = `${llm.verdicts} verdicts, ${llm.calls_left_this_hour} calls remaining this hour, ${cost}`;
  setContent("llm-state", state, ...(llm.paused ? [createElement("p", "error", `Paused: ${llm.paused}`)] : []));
  const articles = (panels.get(selectedId)?.verdicts ?? []).map((verdict) => {
    const answer = verdict.outcome === "answered" ? createLegendKey(verdict.label, classes) : verdict.outcome;
    const caption = `${formatTime(verdict.time)}, profile ${verdict.at_seq}, ${verdict.asked_because}`;
    const explanation = createElement("p", "", verdict.explanation || (verdict.problem ?? ""));
    const warning = `Cited, but not in the data: ${verdict.invented.join(", ")}`;
    const citationWarning = verdict.invented.length ? createElement("p", "error", warning) : "";
    return createElement("article", "", createElement("b", "", answer), createElement("small", "", caption), explanation, citationWarning);
  });
  setContent("verdicts", ...articles);
}

function computeRate(field) {
  const [first, last] = [statusHistory[0], statusHistory.at(-1)];
  return (last[field] - first[field]) / (last.elapsed_s - first.elapsed_s) || 0;
}

const GAUGES = [
  { name: "Answers/s", getValue: () => computeRate("answered"), formatValue: formatCount },
  { name: "Drops/s", getValue: () => computeRate("dropped"), formatValue: formatCount },
  { name: "Max latency, ms", getValue: (view) => view.recent_ms, formatValue: formatMs },
  { name: "Backlog", getValue: (view) => view.status.queues.backlog, formatValue: formatCount },
  { name: "Output queue", getValue: (view) => view.status.queues.output, formatValue: formatCount },
  { name: "LLM queue", getValue: ({ status: { llm } }) => (llm ? llm.waiting + llm.in_flight : 0), formatValue: formatCount },
].map((gauge) => ({ ...gauge, values: [], canvas: createElement("canvas", ""), valueLabel: createElement("b", "") }));

function renderStatistics(view) {
  const { status } = view;
  statusHistory.push(status);
  statusHistory.splice(0, statusHistory.length - 10);
  const createItem = (name, text, isError) =>
    createElement("div", "", createElement("dt", "", name), createElement("dd", isError ? "error" : "", text));
  setContent(
    "statistics",
    createItem("Received", formatCount(status.received)),
    createItem("Answered", formatCount(status.answered)),
    createItem("Dropped", formatCount(status.dropped), status.dropped),
    createItem("Rejected", formatCount(status.rejected), status.rejected),
    createItem("Latency p99", status.latency_ms ? `${formatMs(status.latency_ms.p99)} ms` : "–"),
  );
  setContent("library", `${view.classes.length} classes, ${formatCount(view.supports)} supports, ${formatCount(view.cells)} cells`);
  setContent("classes", ...view.classes.map((label) => new Option(label)));
  for (const gauge of GAUGES) {
    gauge.values = [...gauge.values, gauge.getValue(view)].slice(-SPARKLINE_POINT_COUNT);
    setContent(gauge.valueLabel, gauge.formatValue(gauge.values.at(-1)));
    plots.drawSparkline(gauge.canvas, gauge.values, SPARKLINE_POINT_COUNT, 10);
  }
}

function describeEvent(event) {
  if (event.event === "verdict") {
    return `${event.track}: ${event.outcome === "answered" ? formatLabel(event.label) : event.outcome}`;
  }
  if (event.event === "dropped") return event.tracks.map(({ track, dropped }) => `${track}: ${formatCount(dropped)}`).join(", ");
  if (event.event === "enrolled" && event.track !== null) return `${event.label} from track ${event.track}`;
  return event.reason ?? event.label ?? event.source ?? event.address;
}

function renderEvents({ notices }) {
  const items = notices.map((event) => {
    const name = createElement("b", WARNING_EVENTS.includes(event.event) ? "error" : "", event.event.replace("_", " "));
    return createElement("li", "", createElement("small", "", formatTime(event.time)), name, ` ${describeEvent(event)}`);
  });
  setContent("events", ...items);
}

function renderTimings({ models }) {
  const createRow = (tag, values) => createElement("tr", "", ...values.map((value) => createElement(tag, "", value)));
  const rows = models.flatMap(({ model, ms }) => [
    createRow("th", [`${model}, ms`, "p50", "p95", "p99"]),
    ...Object.entries(ms).map(([phase, { p50, p95, p99 }]) => createRow("td", [phase, ...[p50, p95, p99].map(formatMs)])),
  ]);
  setContent("phases", ...rows);
  const traces = models.flatMap(({ model, recent }) => recent.slice(-5).reverse().map((trace) => {
    const phases = Object.entries(trace.ms).map(([phase, ms]) => `${phase} ${formatMs(ms)}`).join(", ");
    return createElement("li", "", createElement("b", "", `${model}, ${trace.track} #${trace.seq}: `), phases);
  }));
  setContent("traces", ...traces);
}

async function submitEnrolment(submission) {
  submission.preventDefault();
  const { track, track_json } = selection;
  const label = JSON.stringify(getElement("enrol").elements.label.value);
  const request = { method: "POST", body: `{"enrol": ${label}, "track": ${track_json}}` };
  const reply = await fetchJson("api/enrol", request).catch(() => ({ reason: "The server did not respond." }));
  const saveResult = reply.saved ? `Saved to ${reply.saved}.` : "Not saved: --save-support FILE.npz is not set, or the write failed.";
  setContent("enrolled", reply.reason ?? `Added ${reply.added} supports of ${reply.label} from track ${track}. ${saveResult}`);
  getElement("enrolled").classList.toggle("error", Boolean(reply.reason));
}

function renderState(isLive) {
  setContent("state", isLive ? "live" : "ended or unreachable");
  getElement("state").classList.toggle("error", !isLive);
}

async function refreshView(shouldFetchTimings) {
  const view = await fetchJson(`api/view?since=${serial}&panel=${selectedId}`);
  if (view.status.elapsed_s < statusHistory.at(-1)?.elapsed_s) location.reload(); // a new stream uses the port
  serial = view.serial;
  for (const render of [renderTracks, renderDetail, renderVerdicts, renderStatistics, renderEvents]) render(view);
  if (shouldFetchTimings) renderTimings(await fetchJson("api/traces"));
  renderState(true);
}

getElement("enrol").onsubmit = submitEnrolment;
getElement("gauges").append(...GAUGES.flatMap((gauge) => [createElement("span", "muted", gauge.name), gauge.canvas, gauge.valueLabel]));
for (let pollIndex = 0; ; pollIndex++) {
  try {
    if (!document.hidden) await refreshView(pollIndex % POLLS_PER_TRACE === 0);
  } catch (error) {
    renderState(false);
    console.warn(error);
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
}
