// The configuration selector and the query browser. Untrusted text is never inserted as HTML.
// page.py appends this file to figures.js, which defines scheduleRender and resizeObserver.

const ROW_HEIGHT_PX = 118;
const isSectionOpen = { "Raw reply": true, Thinking: false, Prompt: false, "System instruction": false };

const getElement = (id) => document.getElementById(id);
const { queries, profiles } = JSON.parse(getElement("browser-data").textContent);
const filters = [...document.querySelectorAll("[data-filter]")];
const configurationSelector = getElement("configuration");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Shorten `text`, and escape the tags, links and TeX that Plotly would interpret.
function escapeLabel(text) {
  const characters = [...text];
  const shortened = characters.length > 32 ? [...characters.slice(0, 16), "…", ...characters.slice(-15)].join("") : text;
  return createElement("span", {}, shortened).innerHTML.replaceAll("$", "&#36;");
}

function decodeAmplitudes(query, profileId) {
  return Array.from(atob(profiles[`${query.pool_id}:${profileId}`]), (byte) => (byte.charCodeAt() / 255) ** 2);
}

function rollArray(values, shift) {
  const splitIndex = ((-shift % values.length) + values.length) % values.length;
  return [...values.slice(splitIndex), ...values.slice(0, splitIndex)];
}

function makeRowTraces(query, candidate) {
  const queryAmplitudes = decodeAmplitudes(query, query.profile_id);
  const step = Math.ceil(query.cell_count / queryAmplitudes.length);
  const line = { x0: 0, dx: step, mode: "lines", hovertemplate: "cell %{x}: %{y:.2f}" };
  const supports = (candidate?.supports ?? []).map(({ profile_id, shift }, index) => ({
    ...line,
    y: rollArray(decodeAmplitudes(query, profile_id), Math.round(shift / step)),
    ...(index
      ? { name: "other supports", line: { color: "--faint", width: 0.7 }, hoverinfo: "skip", hovertemplate: "" }
      : { name: "closest support", line: { color: "--support", width: 1 }, fill: "tozeroy", fillcolor: "rgba(230,150,40,0.28)" }),
  }));
  const makeMarkers = (name, cells, marker) => ({
    name, marker, mode: "markers", cliponaxis: false, hovertemplate: "cell %{x}",
    x: cells, y: cells.map((cell) => queryAmplitudes[Math.floor(cell / step)]),
  });
  return [
    ...supports.reverse(),
    { ...line, name: "query", y: queryAmplitudes, line: { color: "--accent", width: 1.4 } },
    makeMarkers("centres", query.centres, { color: "--accent", size: 6 }),
    makeMarkers("cited", query.valid_citations, { color: "--good", size: 13, symbol: "circle-open", line: { width: 2 } }),
    makeMarkers("cited, not in the data", query.invalid_citations, { color: "--bad", size: 10, symbol: "x" }),
  ].filter((trace) => trace.y.length);
}

function formatRowTitle(query, { name, probability, supports: [closest] }) {
  const roles = [name === query.true_label && "true", name === query.label && "predicted"].filter(Boolean);
  const shift = `${closest.shift > 0 ? "+" : ""}${closest.shift}`;
  const statistics = `${Math.round(100 * probability)}%, score ${closest.score.toFixed(2)}, shift ${shift}`;
  return `<b>${escapeLabel(name)}</b>${roles.length ? ` (${roles.join(", ")})` : ""}  ${statistics}`;
}

// Return the interval of range cells that contains the target and all citations.
function computeViewRange({ target: [start, length], cell_count, valid_citations, invalid_citations }) {
  if (start + length > cell_count) return [0, cell_count - 1];
  const margin = Math.max(0.4 * length, cell_count / 16);
  const markedCells = [start, start + length, ...valid_citations, ...invalid_citations];
  return [Math.max(Math.min(...markedCells) - margin, 0), Math.min(Math.max(...markedCells) + margin, cell_count - 1)];
}

function makeQueryFigure(query) {
  const rows = query.candidates.length ? query.candidates : [null];
  const getAxisSuffix = (index) => (index ? index + 1 : "");
  const layout = {
    annotations: [],
    showlegend: true,
    legend: { y: 1 + 0.06 / rows.length },
    xaxis: { title: { text: "Range cell" }, range: computeViewRange(query), anchor: `y${getAxisSuffix(rows.length - 1)}` },
  };
  const legendNames = new Set();
  const data = rows.flatMap((candidate, index) => {
    const top = 1 - index / rows.length;
    const domain = [Math.max(top - 1 / rows.length, 0), top - 0.2 / rows.length];
    layout[`yaxis${getAxisSuffix(index)}`] = { domain, range: [0, 1.08], tickvals: [0, 1], fixedrange: true };
    if (candidate) {
      layout.annotations.push({
        text: formatRowTitle(query, candidate), showarrow: false, font: { size: 11.5 },
        xref: "paper", x: 0, xanchor: "left", yref: "paper", y: domain[1], yanchor: "bottom", borderpad: 0,
      });
    }
    return makeRowTraces(query, candidate).map((trace) => {
      const showlegend = !legendNames.has(trace.name);
      legendNames.add(trace.name);
      return { ...trace, showlegend, legendgroup: trace.name, yaxis: `y${getAxisSuffix(index)}` };
    });
  });
  return { data, layout, height: 80 + ROW_HEIGHT_PX * Math.max(rows.length, 2) };
}

function createTextSection([title, text]) {
  if (!(title in isSectionOpen)) return createElement("div", {}, createElement("h4", {}, title), createElement("p", {}, text));
  const block = createElement("details", { open: isSectionOpen[title] }, createElement("summary", {}, title), createElement("pre", {}, text));
  block.addEventListener("toggle", () => (isSectionOpen[title] = block.open));
  return block;
}

function formatAnswer(query) {
  if (query.status === "correct") return query.true_label;
  return query.label === null ? `${query.true_label}: ${query.outcome}` : `${query.true_label} classified as ${query.label}`;
}

function showQuery(query, button) {
  getElement("query-list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  const tag = createElement("span", { className: `tag ${query.status}` }, query.status);
  getElement("query-title").replaceChildren(tag, formatAnswer(query));
  getElement("query-metadata").textContent = `${query.model}, query ${query.id}, profile ${query.profile_id}`;
  const omittedCount = query.class_count - query.candidates.length;
  getElement("query-note").textContent = query.class_count
    ? "Each class's closest supports are shifted to fit the query; the probability, score and shift are the matcher's. " +
      (omittedCount ? `${omittedCount} less probable classes are omitted.` : "")
    : "This episode has no supports.";
  getElement("query-texts").replaceChildren(...Object.entries(query.texts).map(createTextSection));
  scheduleRender(getElement("query-plot"), makeQueryFigure(query));
  resizeObserver.observe(getElement("query-plot"));
}

function listQueries() {
  const configurationQueries = queries.filter((query) => query.configuration === Number(configurationSelector.value));
  const matchesFilters = (query) =>
    filters.every((filter) => !filter.selectedIndex || query[filter.dataset.filter] === filter.value);
  const buttons = configurationQueries.filter(matchesFilters).map((query) => {
    const lines = [createElement("span", {}, formatAnswer(query)), createElement("small", {}, `${query.id}, ${query.model}`)];
    const button = createElement("button", { className: query.status }, ...lines);
    button.addEventListener("click", () => showQuery(query, button));
    return button;
  });
  getElement("query-list").replaceChildren(...buttons);
  getElement("query-list").scrollTop = 0;
  const suffix = configurationSelector.hidden ? "" : ` for ${configurationSelector.selectedOptions[0].text}`;
  getElement("query-count").textContent = `${buttons.length} of ${configurationQueries.length}${suffix}`;
  getElement("query").hidden = !buttons.length;
  buttons[0]?.click();
}

function showConfiguration(index) {
  configurationSelector.value = index;
  for (const section of document.querySelectorAll("[data-configuration]")) {
    section.hidden = section.dataset.configuration !== index;
  }
  listQueries();
}

for (const filter of filters) {
  const values = [...new Set(queries.map((query) => query[filter.dataset.filter]))].sort();
  filter.append(new Option("all"), ...values.map((value) => new Option(value, value)));
  filter.addEventListener("change", listQueries);
}
configurationSelector.addEventListener("change", () => showConfiguration(configurationSelector.value));
for (const link of document.querySelectorAll("[data-show]")) {
  link.addEventListener("click", () => showConfiguration(link.dataset.show));
}
for (const button of document.querySelectorAll("[data-download]")) {
  button.addEventListener("click", () => getElement(`download-${button.dataset.download}`).click());
}
getElement("query-list").addEventListener("keydown", (event) => {
  const next = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
});
listQueries();
