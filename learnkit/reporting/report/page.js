"use strict";
// Draws the charts. Only those near the screen are drawn, so the page responds however many there are.

const records = JSON.parse(document.getElementById("records").textContent);
const runs = records.runs.map((channels) => new Map(channels));
const axisChoice = document.getElementById("axis");
const charts = new Map();
if (axisChoice) axisChoice.value = records.axis;

function decode(text, Type) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = characters.charCodeAt(place);
  return new Type(bytes.buffer);
}

function readValues(line) {
  const channel = runs[line.run].get(line.channel);
  return (channel.decoded ??= decode(channel.values, Float32Array));
}

function readMoments(line, axis) {
  const channel = runs[line.run].get(line.channel);
  const moments = decode(records.clocks[channel.clock][axis], Float64Array);
  return channel.at === null ? moments : Float64Array.from(decode(channel.at, Uint32Array), (place) => moments[place]);
}

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function showNumber(number) {
  if (!Number.isFinite(number)) return Number.isNaN(number) ? "nan" : number < 0 ? "-inf" : "inf";
  const size = Math.abs(number);
  return size && (size < 1e-4 || size >= 1e6) ? Number(number.toPrecision(3)).toExponential() : String(Number(number.toPrecision(4)));
}

// Plotly reads some HTML in a label.
const asText = (label) => label.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const press = (button, state) => button.setAttribute("aria-pressed", state);

function spansDecades(lines) {
  let [lowest, highest] = [Infinity, 0];
  for (const line of lines) {
    for (const value of readValues(line)) {
      if (Number.isFinite(value)) [lowest, highest] = [Math.min(lowest, value), Math.max(highest, value)];
    }
  }
  return lowest > 0 && highest > 100 * lowest;
}

class Chart {
  constructor(figure) {
    Object.assign(this, JSON.parse(figure.dataset.chart), { figure, isNear: false, isStale: true });
    const caption = add(figure, "figcaption");
    add(caption, "span", { textContent: this.title });
    this.log = add(caption, "button", { className: "log", textContent: "log", title: "Logarithmic scale" });
    this.log.onclick = () => this.flip(this.log);
    this.plot = add(figure, "div", { className: "plot" });
    const legend = add(figure, "div", { className: "legend" });
    for (const line of this.lines) {
      line.button = add(legend, "button", { className: "toggle", title: line.channel });
      line.button.onclick = () => this.flip(line.button);
      press(line.button, true);
      const style = { solid: "solid", dot: "dotted" }[line.dash] ?? "dashed";
      Object.assign(add(line.button, "i").style, { borderTopColor: line.colour, borderTopStyle: style });
      line.button.append(line.label);
      line.last = add(line.button, "b");
    }
  }

  flip(button) {
    press(button, !isPressed(button));
    this.draw();
  }

  refresh() {
    this.isStale = true;
    if (this.isNear) setTimeout(() => this.isStale && this.isNear && this.draw());
  }

  draw() {
    this.isStale = false;
    if (!this.log.hasAttribute("aria-pressed")) {
      press(this.log, !this.isLinear && spansDecades(this.lines));
      for (const line of this.lines) line.last.textContent = showNumber(readValues(line).at(-1));
    }
    const axis = axisChoice.value;
    const traces = this.lines.map((line) => ({
      x: readMoments(line, axis),
      y: readValues(line),
      name: asText(line.label),
      visible: isPressed(line.button),
      mode: readValues(line).filter(Number.isFinite).length < 8 ? "lines+markers" : "lines",
      line: { color: line.colour, dash: line.dash, width: readValues(line).length > 500 ? 1 : 2 },
      hovertemplate: "%{y:.4~g}",
    }));
    const bands = this.lines.flatMap((line) =>
      runs[line.run].get(line.channel).edges.map((edge, isUpper) => ({
        x: readMoments(line, axis),
        y: decode(edge, Float32Array),
        visible: isPressed(line.button),
        mode: "lines",
        line: { width: 0 },
        fill: isUpper ? "tonexty" : "none",
        fillcolor: `${line.colour}30`,
        hoverinfo: "skip",
      })),
    );
    Plotly.react(this.plot, [...bands, ...traces], this.layOut(axis), { displayModeBar: false, showTips: false });
  }

  layOut(axis) {
    const style = getComputedStyle(document.body);
    const [soft, rule, card, ink] = ["--soft", "--line", "--card", "--ink"].map((each) => style.getPropertyValue(each));
    const scale = { gridcolor: rule, zeroline: false, automargin: true, ticklabelstandoff: 3, exponentformat: "e" };
    const isLog = isPressed(this.log);
    return {
      width: this.plot.clientWidth,
      height: this.plot.clientHeight,
      margin: { l: 36, r: 8, t: 8, b: 36 },
      font: { family: style.fontFamily, size: 11, color: soft },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      showlegend: false,
      hovermode: "x unified",
      hoverlabel: { bgcolor: card, bordercolor: rule, font: { color: ink }, namelength: -1 },
      // On a touch screen a drag should scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      uirevision: `${axis} ${isLog}`,
      xaxis: { ...scale, exponentformat: "SI", showgrid: false, linecolor: rule, title: { text: axis, standoff: 2 } },
      yaxis: { ...scale, type: isLog ? "log" : "linear", tickformat: "~g", nticks: 6, ...this.frameConstant(isLog) },
      shapes: this.markEpoch(axis, soft),
    };
  }

  // Left alone, Plotly would show a rate of 0.001 on a scale from -1 to 1.
  frameConstant(isLog) {
    const level = readValues(this.lines[0])[0];
    const isConstant = this.lines.every((line) => readValues(line).every((value) => value === level));
    return isConstant && level > 0 && !isLog ? { range: [0, 2 * level] } : {};
  }

  markEpoch(axis, color) {
    const [line] = this.lines;
    const place = this.epoch === null ? -1 : readMoments(line, "epochs").findIndex((epoch) => epoch >= this.epoch);
    if (place < 0) return [];
    const x = readMoments(line, axis)[place];
    return [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, width: 1, dash: "dot" } }];
  }
}

const nearness = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) {
      const chart = charts.get(target);
      chart.isNear = isIntersecting;
      if (chart.isStale) chart.refresh();
    }
  },
  { rootMargin: "400px" },
);
const widths = new ResizeObserver((changes) => changes.forEach(({ target }) => charts.get(target).refresh()));
for (const figure of document.querySelectorAll(".chart")) {
  charts.set(figure, new Chart(figure));
  nearness.observe(figure);
  widths.observe(figure);
}

const refreshAll = () => charts.forEach((chart) => chart.refresh());
axisChoice.onchange = refreshAll;
matchMedia("(prefers-color-scheme: dark)").onchange = refreshAll;
onbeforeprint = () => charts.forEach((chart) => chart.isStale && !chart.figure.hidden && chart.draw());

for (const button of document.querySelectorAll("[data-run]")) {
  button.onclick = () => {
    press(button, !isPressed(button));
    for (const chart of charts.values()) {
      for (const line of chart.lines) if (line.run === Number(button.dataset.run)) press(line.button, isPressed(button));
    }
    refreshAll();
  };
}

const search = document.getElementById("search");
if (search) {
  const listed = [...document.querySelectorAll("#channels .chart")].map((figure) => charts.get(figure));
  const more = document.getElementById("more");
  const atOnce = 6;
  let limit = atOnce;
  const filter = () => {
    const pattern = new RegExp(search.value.trim().replace(/[.+?^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*"), "i");
    const matches = listed.filter((chart) => chart.lines.some((line) => pattern.test(line.channel)));
    const shown = new Set(matches.slice(0, limit));
    for (const chart of listed) chart.figure.hidden = !shown.has(chart);
    more.hidden = shown.size === matches.length;
    document.getElementById("matches").textContent = matches.length
      ? `${shown.size} of ${matches.length} charts.`
      : "No channel has such a name.";
  };
  search.oninput = () => {
    limit = atOnce;
    filter();
  };
  more.onclick = () => {
    limit += 4 * atOnce;
    filter();
  };
  filter();
}
