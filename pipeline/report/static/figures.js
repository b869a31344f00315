// Renders each visible figure with Plotly, in the colours of the current theme.

const LEGEND_ROW_PX = 20;
const figuresByElement = new Map();
const pendingElements = new Set();

function applyTheme(spec) {
  const style = getComputedStyle(document.documentElement);
  const resolveColor = (key, value) =>
    key.endsWith("color") && value?.startsWith?.("--") ? style.getPropertyValue(value).trim() : value;
  return JSON.parse(JSON.stringify(spec), resolveColor);
}

function makeTemplate() {
  const axis = {
    automargin: true, zeroline: false, ticks: "", gridcolor: "--line", linecolor: "--line",
    ticklabelstandoff: 4, tickfont: { color: "--muted", size: 11 },
    title: { standoff: 8, font: { color: "--muted", size: 12 } },
  };
  return {
    layout: {
      font: { color: "--text", size: 12, family: getComputedStyle(document.body).fontFamily },
      paper_bgcolor: "--card", plot_bgcolor: "--card",
      margin: { l: 8, r: 14, t: 10, b: 8 },
      xaxis: axis, yaxis: axis,
      legend: {
        orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal",
        font: { size: 11 }, maxheight: 0.6,
      },
      hoverlabel: { bgcolor: "--card", bordercolor: "--faint", font: { color: "--text" } },
      modebar: { bgcolor: "--card", color: "--faint", activecolor: "--accent" },
    },
  };
}

// Return the extra height in pixels for a legend that wraps, so that the axes keep their size.
function computeLegendHeight(element, { data, layout }) {
  const names = data.filter((trace) => trace.showlegend !== false).map((trace) => trace.name);
  if (!layout.showlegend || !names.length) return 0;
  const entryWidth = 50 + 6 * Math.max(...names.map((name) => name.length));
  const columnCount = Math.max(1, Math.floor((element.clientWidth - 60) / entryWidth));
  return LEGEND_ROW_PX * (Math.ceil(names.length / columnCount) - 1);
}

function renderFigure(element) {
  const figure = figuresByElement.get(element);
  const width = element.clientWidth;
  if (!width) return; // hidden: resizeObserver schedules it again when it becomes visible
  const height = figure.height + computeLegendHeight(element, figure);
  const { data, layout } = applyTheme({
    data: figure.data,
    layout: { ...figure.layout, width, height, template: makeTemplate() },
  });
  element.dataset.width = width;
  Plotly.react(element, data, layout, {
    displaylogo: false,
    showTips: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { format: "svg", filename: "figure" },
  });
}

// Render one figure per task, nearest to the viewport first, so that the page stays responsive.
function renderNextFigure() {
  if (!window.Plotly || !pendingElements.size) return;
  const getDistance = (element) => Math.abs(element.getBoundingClientRect().top - innerHeight / 3);
  const [nearest] = [...pendingElements].sort((a, b) => getDistance(a) - getDistance(b));
  pendingElements.delete(nearest);
  setTimeout(renderNextFigure);
  renderFigure(nearest);
}

function scheduleRender(element, figure) {
  figuresByElement.set(element, figure);
  delete element.dataset.width;
  if (!pendingElements.size) setTimeout(renderNextFigure);
  pendingElements.add(element);
}

// The callback runs when an element becomes visible, and whenever its size changes.
const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.clientWidth || target.clientWidth === Number(target.dataset.width)) continue;
    scheduleRender(target, figuresByElement.get(target) ?? JSON.parse(target.nextElementSibling.textContent));
  }
});

// Evaluate Plotly's source. It is slow, so it runs after the tables have been painted.
function loadPlotly() {
  const script = document.createElement("script");
  script.textContent = document.getElementById("plotly-source").textContent;
  // Plotly creates an Error on start-up, and Chromium would reparse it for the stack trace.
  const { stackTraceLimit } = Error;
  delete Error.stackTraceLimit;
  document.body.append(script);
  Error.stackTraceLimit = stackTraceLimit;
  renderNextFigure();
}

addEventListener("load", () => requestAnimationFrame(() => setTimeout(loadPlotly)));
for (const element of document.querySelectorAll(".plot")) resizeObserver.observe(element);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const [element, figure] of figuresByElement) scheduleRender(element, figure);
});

for (const selector of document.querySelectorAll(".figure-selector")) {
  selector.addEventListener("change", () => {
    const figures = selector.closest(".panel").querySelectorAll("figure");
    for (const [index, figure] of figures.entries()) figure.hidden = index !== selector.selectedIndex;
  });
}
