// Draws the plots from the data that plots.py makes. It follows page.js, and uses its names.
// All plots are SVG: Plotly's own parallel coordinates need WebGL, which a remote desktop may
// lack, and have no place for a parameter that is not set.

// Plotly reads a subset of HTML in labels and hover text, so all text passes through here.
const inert = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const hover = (lines) => lines.filter(Boolean).map(inert).join("<br>");

const BLUE = "#3b78c4";
const ACCENT = "#e8650f"; // the best trial
const SOFT = "#5b6676";
const RULE = "#e9ecf1";
const SHADES = ["#173f7a", "#3b78c4", "#79a9de", "#a9c7e9", "#c9d8ea"];
const OUTCOME_COLORS = {
  completed: "#2e9c5c",
  "stopped early": "#8fb0d9",
  paused: "#d9b53f",
  interrupted: "#9468c9",
  running: "#173f7a",
  failed: "#d63a3a",
};
const LEGEND = { orientation: "h", x: 0, y: 1, yanchor: "bottom" };

// The colour of one of `count` trials, whose `place` is 0 for the best. Better is darker.
function shade(place, count) {
  if (place === 0) return ACCENT;
  return SHADES[Math.floor(Math.sqrt(place / count) * SHADES.length)];
}

const axis = (title, more) => ({
  title: { text: inert(title), standoff: 8 },
  gridcolor: RULE,
  zeroline: false,
  automargin: true,
  exponentformat: "e",
  ...more,
});

// An axis with a lane for each trial, the first at the top.
const trialAxis = (lanes) =>
  axis("trial #", { autorange: "reversed", tickformat: "d", dtick: lanes < 12 ? 1 : undefined });

// The hover text of the trial in this row of the table.
function describeTrial(index) {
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
  const low = sorted[0];
  const middle = sorted[Math.floor(sorted.length / 2)];
  const high = sorted.at(-1);
  const isLog = low > 0 && high >= 100 * low && middle < high / 5;
  return axis(header.metric + (isLog ? " (log scale)" : ""), { type: isLog ? "log" : "linear" });
}

function timeUnit(longestSeconds) {
  if (longestSeconds > 3 * 3600) return { name: "hours", seconds: 3600 };
  if (longestSeconds > 5 * 60) return { name: "minutes", seconds: 60 };
  return { name: "seconds", seconds: 1 };
}

// An axis in a unit that suits these times, and `at`, which converts seconds to that unit.
function clock(times) {
  const unit = timeUnit(Math.max(...times));
  return {
    at: (time) => time / unit.seconds,
    xaxis: axis(`run time (${unit.name})`, { rangemode: "tozero" }),
  };
}

// Each function takes a plot's data, and returns Plotly's traces and layout for it.
// Trials arrive best first, so their traces are reversed to draw the best on top.
// A null among a trace's points breaks its line, which lets one trace hold many bars or arrows.
const FIGURES = {
  // A dot is [row, the first objective, the second].
  front({ front, beaten, missed, across, up }) {
    const trace = (dots, marker) => ({
      x: dots.map(([, x]) => x),
      y: dots.map(([, , y]) => y),
      mode: "markers",
      hovertext: dots.map(([row]) => describeTrial(row)),
      hoverinfo: "x+y+text",
      marker,
    });
    const traces = [
      trace(missed, { color: SOFT, symbol: "x", opacity: 0.55, size: 6 }),
      trace(beaten, { color: BLUE, opacity: 0.55, size: 7 }),
      trace(front, { color: ACCENT, size: 9 }),
    ];
    return [traces, { xaxis: axis(across), yaxis: axis(up) }];
  },

  // A dot is [row, time, score].
  progress({ dots, records, end }) {
    const { at, xaxis } = clock([end]);
    const [, , bestScore] = records.at(-1);
    const steps = [...records, [0, end, bestScore]]; // The line goes on to the run's end.
    const points = (list) => ({
      x: list.map(([, time]) => at(time)),
      y: list.map(([, , score]) => score),
    });
    const traces = [
      {
        ...points(dots),
        mode: "markers",
        hovertext: dots.map(([row]) => describeTrial(row)),
        hoverinfo: "text",
        marker: { color: BLUE, opacity: 0.55, size: dots.length > 300 ? 4 : 7 },
      },
      {
        ...points(steps),
        mode: "lines",
        hoverinfo: "skip",
        line: { color: ACCENT, shape: "hv", width: 2.5 },
      },
    ];
    return [traces, { xaxis, yaxis: scoreAxis(traces[0].y) }];
  },

  curves({ lines }) {
    const traces = lines.map(({ row, x, y }, place) => ({
      x,
      y,
      mode: x.length < 3 ? "lines+markers" : "lines",
      hovertext: describeTrial(row),
      hoverinfo: "x+y+text",
      line: { color: shade(place, lines.length), width: place ? 1.2 : 2.5 },
    }));
    const longest = Math.max(...lines.map((line) => line.x.at(-1) ?? 0));
    const xaxis = axis("result", { dtick: longest < 8 ? 1 : undefined });
    return [traces.reverse(), { xaxis, yaxis: scoreAxis(lines.flatMap((line) => line.y)) }];
  },

  parallel({ axes, rows }) {
    const x = [...axes.keys()];
    const traces = rows.map((row, place) => ({
      x,
      y: axes.map((each) => each.at[place]),
      mode: "lines",
      hovertext: describeTrial(row),
      hoverinfo: "text",
      opacity: place ? 0.75 : 1,
      line: { color: shade(place, rows.length), width: place ? 1.1 : 3 },
    }));
    const annotations = axes.flatMap((each, i) =>
      each.ticks.map(([y, text]) => ({
        x: i,
        y,
        text: inert(text),
        showarrow: false,
        xanchor: i === axes.length - 1 ? "left" : "right",
        font: { size: 10, color: "#1c2430" },
        bgcolor: "rgba(255,255,255,0.8)",
        borderpad: 1,
      })),
    );
    return [
      traces.reverse(),
      {
        annotations,
        shapes: x.map((i) => ({
          type: "line",
          x0: i,
          x1: i,
          y0: 0,
          y1: 1,
          line: { color: SOFT, width: 1 },
        })),
        xaxis: axis("", {
          side: "top",
          showgrid: false,
          tickvals: x,
          ticktext: axes.map((each) => inert(each.name)),
          range: [-0.1 * x.length, 1.1 * x.length - 1],
        }),
        yaxis: { visible: false, range: [-0.04, 1.04] },
        margin: { l: 0, r: 0, t: 44, b: 4 }, // The axes' names stay clear of the toolbar.
      },
    ];
  },

  // A bar is [name, share].
  importance({ bars }) {
    const y = [...bars.keys()];
    const trace = {
      type: "bar",
      orientation: "h",
      y,
      x: bars.map(([, share]) => share),
      hoverinfo: "skip",
      width: 0.6,
      text: bars.map(([, share]) => `${Math.round(100 * share)}%`),
      textposition: "outside",
      cliponaxis: false,
      marker: { color: BLUE },
    };
    return [
      [trace],
      {
        xaxis: { visible: false, range: [0, 1.2 * Math.max(0.01, ...trace.x)] },
        yaxis: axis("", {
          autorange: "reversed",
          showgrid: false,
          tickvals: y,
          ticklabelstandoff: 6,
          ticktext: bars.map(([name]) => inert(name)),
        }),
        margin: { l: 20, r: 8, t: 16, b: 4 },
      },
    ];
  },

  timeline({ bars, resumes }) {
    const { at, xaxis } = clock([...bars.map((bar) => bar.end), ...resumes]);
    const lanes = Math.max(...bars.map((bar) => bar.lane)) + 1;
    const width = Math.max(2, Math.min(14, 170 / lanes));
    const traces = Object.entries(OUTCOME_COLORS).map(([outcome, color]) => {
      const own = bars.filter((bar) => bar.outcome === outcome);
      const isFailure = outcome === "failed";
      return {
        name: outcome,
        mode: "lines+markers",
        hoverinfo: "text",
        line: { color, width },
        x: own.flatMap((bar) => [at(bar.start), at(bar.end), null]),
        y: own.flatMap((bar) => [bar.lane, bar.lane, null]),
        hovertext: own.flatMap((bar) => [hover(bar.text), hover(bar.text), ""]),
        // The mark at its end keeps the briefest attempt visible.
        marker: {
          color,
          opacity: 1,
          line: { width: 0 },
          symbol: isFailure ? "x" : "square",
          size: own.flatMap(() => [0, isFailure ? width + 6 : width, 0]),
        },
      };
    });
    traces.push({
      name: "resumed",
      mode: "lines",
      hoverinfo: "name",
      line: { color: SOFT, dash: "dot", width: 1.5 },
      x: resumes.flatMap((time) => [at(time), at(time), null]),
      y: resumes.flatMap(() => [-0.5, lanes - 0.5, null]),
    });
    const layout = {
      xaxis,
      yaxis: trialAxis(lanes),
      showlegend: true,
      legend: { ...LEGEND, itemsizing: "constant" },
    };
    return [traces.filter((trace) => trace.x.length), layout];
  },

  // A link's `from` and `to` are each [time, lane].
  lineage({ links }) {
    const { at, xaxis } = clock(links.map((link) => link.to[0]));
    const lanes = Math.max(...links.flatMap((link) => [link.from[1], link.to[1]])) + 1;
    const traces = [false, true].map((isBest) => {
      const own = links.filter((link) => link.best === isBest);
      const color = isBest ? ACCENT : "#79a9de";
      return {
        name: isBest ? "led to the best trial" : "clone",
        mode: "lines+markers",
        hoverinfo: "text",
        x: own.flatMap((link) => [at(link.from[0]), at(link.to[0]), null]),
        y: own.flatMap((link) => [link.from[1], link.to[1], null]),
        hovertext: own.flatMap((link) => [hover(link.text), hover(link.text), ""]),
        line: { color, width: isBest ? 2.5 : 1.2 },
        marker: {
          color,
          opacity: 1,
          angleref: "previous",
          size: own.flatMap(() => [6, 12, 0]),
          symbol: own.flatMap(() => ["circle", "arrow", "circle"]),
        },
      };
    });
    const layout = { xaxis, yaxis: trialAxis(lanes), showlegend: true, legend: LEGEND };
    return [traces.filter((trace) => trace.x.length), layout];
  },
};

async function showPlots() {
  // All sections are laid out first, so that the page holds still while the plots are drawn.
  const places = new Map();
  for (const [name, content] of Object.entries(plots)) {
    const section = byId(name);
    section.hidden = false;
    add(section, "p", content.empty ?? content.note, content.empty ? "note empty" : "note");
    if (content.caution) add(section, "p", content.caution, "caution");
    if (!content.empty) places.set(name, add(section, "div", "", "plot"));
  }
  for (const [name, place] of places) {
    await new Promise((resume) => setTimeout(resume)); // This lets the browser paint between plots.
    const [traces, layout] = FIGURES[name](plots[name]);
    await Plotly.newPlot(
      place,
      traces,
      {
        font: { family: "system-ui, sans-serif", size: 11, color: SOFT },
        hoverlabel: {
          align: "left",
          bgcolor: "#fff",
          bordercolor: SOFT,
          font: { color: "#1c2430" },
        },
        margin: { l: 50, r: 10, t: 24, b: 36 },
        hovermode: "closest",
        showlegend: false,
        ...layout,
      },
      {
        responsive: true,
        displaylogo: false,
        modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
        toImageButtonOptions: { filename: name, scale: 2 },
      },
    );
  }
  document.body.dataset.drawn = "true"; // Tests wait for this.
}

showPlots();
