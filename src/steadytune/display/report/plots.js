// The plots. They are all SVG: plotly's own parallel coordinates need WebGL, which a remote
// desktop may lack, and have no place for a parameter that is not set.

// Plotly reads a subset of HTML in labels and hover text, so all text passes through here.
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hover = (lines) => lines.filter(Boolean).map(inert).join("<br>");

const [BLUE, ACCENT, SOFT, RULE] = ["#3b78c4", "#e8650f", "#5b6676", "#e9ecf1"];
const SHADES = ["#173f7a", "#3b78c4", "#79a9de", "#a9c7e9", "#c9d8ea"];
const OUTCOMES = {
  "completed": "#2e9c5c", "stopped early": "#8fb0d9", "paused": "#d9b53f",
  "interrupted": "#9468c9", "running": "#173f7a", "failed": "#d63a3a",
};
const LEGEND = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };

// `place` counts from the best.
const shade = (place, count) =>
  place ? SHADES[Math.floor(Math.sqrt(place / count) * SHADES.length)] : ACCENT;
const axis = (title, more) => ({
  title: { text: inert(title), standoff: 8 }, gridcolor: RULE, zeroline: false, automargin: true,
  exponentformat: "e", ...more,
});
const trialAxis = (lanes) =>
  axis("trial #", { autorange: "reversed", tickformat: "d", dtick: lanes < 12 ? 1 : undefined });

function about(index) {
  const row = table.rows[index];
  const params = table.params.slice(0, 8).map((name, i) => {
    const value = row[FIRST_PARAM + i];
    return value === null ? "" : `${name}: ${brief(value).slice(0, 60)}`;
  });
  return hover([row[NAME], `last ${header.metric}: ${brief(row[SCORE])}`, ...params]);
}

// A few diverged trials would flatten all the others on a linear scale.
function scoreAxis(values) {
  const sorted = values.filter((value) => value !== null).sort((a, b) => a - b);
  const [low, middle, high] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  const isLog = low > 0 && high >= 100 * low && middle < high / 5;
  return axis(header.metric + (isLog ? " (log scale)" : ""), { type: isLog ? "log" : "linear" });
}

function clock(times) {
  const longest = Math.max(...times);
  const [unit, seconds] = longest > 10800 ? ["hours", 3600] : longest > 300 ? ["minutes", 60] : ["seconds", 1];
  return [(time) => time / seconds, axis(`run time (${unit})`, { rangemode: "tozero" })];
}

const FIGURES = {
  progress({ dots, records, end }) {
    const [at, xaxis] = clock([end]);
    const steps = [...records, [0, end, records.at(-1)[2]]];
    const points = (list) => ({ x: list.map((dot) => at(dot[1])), y: list.map((dot) => dot[2]) });
    const traces = [
      { ...points(dots), mode: "markers", hovertext: dots.map((dot) => about(dot[0])), hoverinfo: "text",
        marker: { color: BLUE, opacity: 0.55, size: dots.length > 300 ? 4 : 7 } },
      { ...points(steps), mode: "lines", hoverinfo: "skip", line: { color: ACCENT, shape: "hv", width: 2.5 } },
    ];
    return [traces, { xaxis, yaxis: scoreAxis(traces[0].y) }];
  },

  curves({ lines }) {
    const traces = lines.map(({ row, x, y }, place) => ({
      x, y, mode: x.length < 3 ? "lines+markers" : "lines", hovertext: about(row), hoverinfo: "x+y+text",
      line: { color: shade(place, lines.length), width: place ? 1.2 : 2.5 },
    }));
    const longest = Math.max(...lines.map((line) => line.x.at(-1) ?? 0));
    const xaxis = axis("result", { dtick: longest < 8 ? 1 : undefined });
    return [traces.reverse(), { xaxis, yaxis: scoreAxis(lines.flatMap((line) => line.y)) }];
  },

  parallel({ axes, rows }) {
    const x = [...axes.keys()];
    const traces = rows.map((row, place) => ({
      x, y: axes.map((each) => each.at[place]), mode: "lines", hovertext: about(row), hoverinfo: "text",
      opacity: place ? 0.75 : 1, line: { color: shade(place, rows.length), width: place ? 1.1 : 3 },
    }));
    const annotations = axes.flatMap((each, i) => each.ticks.map(([y, text]) => ({
      x: i, y, text: inert(text), showarrow: false, xanchor: i === axes.length - 1 ? "left" : "right",
      font: { size: 10, color: "#1c2430" }, bgcolor: "rgba(255,255,255,0.8)", borderpad: 1,
    })));
    return [traces.reverse(), {
      annotations,
      shapes: x.map((i) => ({ type: "line", x0: i, x1: i, y0: 0, y1: 1, line: { color: SOFT, width: 1 } })),
      xaxis: axis("", { side: "top", showgrid: false, tickvals: x, ticktext: axes.map((each) => inert(each.name)),
        range: [-0.1 * x.length, 1.1 * x.length - 1] }),
      yaxis: { visible: false, range: [-0.04, 1.04] },
      margin: { l: 0, r: 0, t: 44, b: 4 }, // the axes' names stay clear of the toolbar
    }];
  },

  importance({ bars }) {
    const y = [...bars.keys()];
    const trace = {
      type: "bar", orientation: "h", y, x: bars.map((bar) => bar[1]), hoverinfo: "skip", width: 0.6,
      text: bars.map((bar) => `${Math.round(100 * bar[1])}%`), textposition: "outside", cliponaxis: false,
      marker: { color: BLUE },
    };
    return [[trace], {
      xaxis: { visible: false, range: [0, 1.2 * Math.max(0.01, ...trace.x)] },
      yaxis: axis("", { autorange: "reversed", showgrid: false, tickvals: y, ticklabelstandoff: 6,
        ticktext: bars.map((bar) => inert(bar[0])) }),
      margin: { l: 20, r: 8, t: 16, b: 4 },
    }];
  },

  timeline({ bars, resumes }) {
    const [at, xaxis] = clock([...bars.map((bar) => bar.end), ...resumes]);
    const lanes = Math.max(...bars.map((bar) => bar.lane)) + 1;
    const width = Math.max(2, Math.min(14, 170 / lanes));
    const traces = Object.entries(OUTCOMES).map(([outcome, color]) => {
      const own = bars.filter((bar) => bar.outcome === outcome);
      const isFailure = outcome === "failed";
      return {
        name: outcome, mode: "lines+markers", hoverinfo: "text", line: { color, width },
        x: own.flatMap((bar) => [at(bar.start), at(bar.end), null]),
        y: own.flatMap((bar) => [bar.lane, bar.lane, null]),
        hovertext: own.flatMap((bar) => [hover(bar.text), hover(bar.text), ""]),
        // The mark at its end keeps the briefest attempt visible.
        marker: { color, opacity: 1, line: { width: 0 }, symbol: isFailure ? "x" : "square",
          size: own.flatMap(() => [0, isFailure ? width + 6 : width, 0]) },
      };
    });
    traces.push({
      name: "resumed", mode: "lines", hoverinfo: "name", line: { color: SOFT, dash: "dot", width: 1.5 },
      x: resumes.flatMap((time) => [at(time), at(time), null]),
      y: resumes.flatMap(() => [-0.5, lanes - 0.5, null]),
    });
    const layout = { xaxis, yaxis: trialAxis(lanes), showlegend: true, legend: { ...LEGEND, itemsizing: "constant" } };
    return [traces.filter((trace) => trace.x.length), layout];
  },

  lineage({ links }) {
    const [at, xaxis] = clock(links.map((link) => link.to[0]));
    const lanes = Math.max(...links.flatMap((link) => [link.from[1], link.to[1]])) + 1;
    const traces = [false, true].map((isBest) => {
      const own = links.filter((link) => link.best === isBest);
      const color = isBest ? ACCENT : "#79a9de";
      return {
        name: isBest ? "led to the best trial" : "clone", mode: "lines+markers", hoverinfo: "text",
        x: own.flatMap((link) => [at(link.from[0]), at(link.to[0]), null]),
        y: own.flatMap((link) => [link.from[1], link.to[1], null]),
        hovertext: own.flatMap((link) => [hover(link.text), hover(link.text), ""]),
        line: { color, width: isBest ? 2.5 : 1.2 },
        marker: { color, opacity: 1, angleref: "previous", size: own.flatMap(() => [6, 12, 0]),
          symbol: own.flatMap(() => ["circle", "arrow", "circle"]) },
      };
    });
    const layout = { xaxis, yaxis: trialAxis(lanes), showlegend: true, legend: LEGEND };
    return [traces.filter((trace) => trace.x.length), layout];
  },
};

async function showPlots() {
  const places = Object.entries(plots).map(([name, content]) => {
    const section = byId(name);
    section.hidden = false;
    add(section, "p", content.empty ?? content.note, content.empty ? "note empty" : "note");
    if (content.caution) add(section, "p", content.caution, "caution");
    return [name, content.empty ? null : add(section, "div", "", "plot")];
  });
  for (const [name, place] of places.filter(([, place]) => place)) {
    await new Promise((resume) => setTimeout(resume)); // lets the browser paint between plots
    const [traces, layout] = FIGURES[name](plots[name]);
    await Plotly.newPlot(place, traces, {
      font: { family: "system-ui, sans-serif", size: 11, color: SOFT },
      hoverlabel: { align: "left", bgcolor: "#fff", bordercolor: SOFT, font: { color: "#1c2430" } },
      margin: { l: 50, r: 10, t: 24, b: 36 }, hovermode: "closest", showlegend: false, ...layout,
    }, {
      responsive: true, displaylogo: false,
      modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
      toImageButtonOptions: { filename: name, scale: 2 },
    });
  }
  document.body.dataset.drawn = "true";
}

showPlots();
