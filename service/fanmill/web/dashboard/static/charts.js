// The charts of an experiment. Arms' names are only ever drawn, or set as text.

const FONT = "12px Inter, system-ui, sans-serif";
const LABEL_GAP = 15;
const DAY = 86400;
const plots = new Map();
let history = null;
let loaded = null;

const token = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const colour = (line) => token(`--mark-${line.mark}`);
const faded = (hex, alpha) => hex + Math.round(alpha * 255).toString(16).padStart(2, "0");
const figure = (value, options) =>
  value.toLocaleString("en", { maximumSignificantDigits: 3, ...options }).replace("-", "−");
const percent = (share) => `${figure(share * 100)}%`;
const compact = (value) => figure(value, { notation: "compact" });
const lastKnown = (column) => column.findLastIndex((value) => value !== null);

function writer(measure) {
  const signed = measure === "difference" ? { signDisplay: "exceptZero" } : {};
  const unit = measure === "difference" ? " pp" : "%";
  return (value) =>
    history.is_rate
      ? figure(value * 100, signed) + unit
      : figure(value, { ...signed, maximumSignificantDigits: 5, notation: "compact" });
}

function drawIntervals(element) {
  const measure = document.querySelector("#measure :checked").value;
  const lines = history.lines.filter((line) => lastKnown(line[measure].middle) >= 0);
  if (!lines.length) return show(element, null);
  const write = writer(measure);
  // Two points share a count where an arm came or went, and uPlot needs x to rise.
  const xs = history.decisions.map((count, point) => count + point * 1e-6);
  // The first few outcomes swing too wildly to read.
  const calm = (column) => {
    const from = Math.min(history.decisions.at(-1) * 0.03, history.decisions[lastKnown(column)] / 3);
    return column.map((value, point) => (history.decisions[point] < from ? null : value));
  };
  const bands = lines.map(({ [measure]: { middle, low, high } }) => ({
    middle: calm(middle),
    low: calm(low),
    high: calm(high),
  }));
  const hidden = { width: 0, points: { show: false } };

  show(element, {
    data: [xs, ...bands.flatMap(({ middle, low, high }) => [middle, low, high])],
    series: lines.flatMap((line) => [{ ...hidden, stroke: colour(line), width: 2 }, hidden, hidden]),
    bands: lines.map((line, n) => ({
      series: [3 * n + 3, 3 * n + 2],
      fill: faded(colour(line), lines.length > 4 ? 0.07 : 0.13),
    })),
    scales: { x: { time: false }, y: { range: lateRange(bands, measure === "difference") } },
    x: { label: "Settled decisions", values: (_, ticks) => ticks.map(compact) },
    y: { values: (_, ticks) => ticks.map(write) },
    decorate(plot, pen) {
      if (measure === "difference") pen.rule([0, plot.valToPos(0, "y")], [pen.width, plot.valToPos(0, "y")]);
      const ends = lines.map((line, n) => {
        const last = lastKnown(bands[n].middle);
        const [x, y] = [plot.valToPos(xs[last], "x"), plot.valToPos(bands[n].middle[last], "y")];
        if (line.out !== null && x < pen.width - 4) pen.cross(x, y, colour(line));
        return { line, y };
      });
      pen.labels(ends);
    },
    explain: (point) => ({
      title: `After ${history.decisions[point].toLocaleString("en")} decisions`,
      rows: lines
        .map((line, n) => [line, bands[n].middle[point], bands[n].low[point], bands[n].high[point]])
        .filter(([, middle]) => middle !== null)
        .map(([line, middle, low, high]) => [line, write(middle), low === null ? "" : `${write(low)} to ${write(high)}`]),
    }),
  });
}

// The first intervals span everything, so the axis is fitted to the later ones.
function lateRange(bands, withZero) {
  const values = withZero ? [0] : [];
  const widths = [];
  for (const { middle, low, high } of bands) {
    const last = lastKnown(middle);
    const from = history.decisions.findIndex((count) => count >= history.decisions[last] / 4);
    values.push(...middle.slice(from).filter((value) => value !== null));
    if (low[last] !== null) widths.push(high[last] - low[last]);
  }
  const margin = 1.2 * widths.sort((a, b) => a - b)[(widths.length - 1) >> 1] || 1e-3;
  const [least, most] = [Math.min(...values) - margin, Math.max(...values) + margin];
  return history.is_rate && !withZero ? [Math.max(least, 0), Math.min(most, 1)] : [least, most];
}

function drawDays(element) {
  const lines = history.lines.filter((line) => lastKnown(line.daily.middle) >= 0);
  element.closest("section").hidden = !lines.length;
  if (!lines.length) return show(element, null);
  const write = writer("difference");
  const xs = history.days.map((time) => time / DAY);
  const date = (day, style) =>
    new Date(day * DAY * 1000).toLocaleDateString(undefined, { timeZone: "UTC", month: "short", day: "numeric", ...style });
  const known = lines.flatMap(({ daily: { middle, high } }) =>
    middle.flatMap((value, day) => (value === null ? [] : [{ value, reach: high[day] - value }])),
  );
  // A thin day's huge interval is cut, or it would flatten all the others.
  const usual = known.map(({ reach }) => reach).sort((a, b) => a - b)[(known.length - 1) >> 1];
  const values = [0, ...known.map(({ value }) => value)];
  // Each arm stands a little beside the last, so that their intervals do not hide each other.
  const place = (plot, n, day) => {
    const step = Math.min((0.6 * (plot.valToPos(1, "x") - plot.valToPos(0, "x"))) / lines.length, 14);
    return plot.valToPos(xs[day], "x") + (n - (lines.length - 1) / 2) * step;
  };

  show(element, {
    data: [xs, ...lines.map(({ daily }) => daily.middle)],
    series: lines.map(() => ({ width: 0, points: { show: false } })),
    scales: {
      x: { time: false, range: () => [xs[0] - 0.5, xs.at(-1) + 0.5] },
      y: { range: [Math.min(...values) - 1.3 * usual, Math.max(...values) + 1.3 * usual] },
    },
    x: { label: "Day (UTC)", space: 60, incrs: [1, 2, 4, 7, 14, 28, 91, 364], values: (_, ticks) => ticks.map((day) => date(day)) },
    y: { values: (_, ticks) => ticks.map(write) },
    decorate(plot, pen) {
      const height = (value) => Math.min(Math.max(plot.valToPos(value, "y"), 0), pen.height);
      pen.rule([0, height(0)], [pen.width, height(0)]);
      const size = pen.width / xs.length / lines.length < 6 ? 1 : 2;
      lines.forEach((line, n) => {
        const { middle, low, high } = line.daily;
        const at = (day, column) => [place(plot, n, day), height(column[day])];
        const days = [...xs.keys()].filter((day) => middle[day] !== null);
        const joined = days.filter((day) => days.includes(day + 1) && xs[day + 1] === xs[day] + 1);
        pen.lines(faded(colour(line), 0.35), 1.5 * size, days.map((day) => [at(day, low), at(day, high)]));
        pen.lines(colour(line), 0.75 * size, joined.map((day) => [at(day, middle), at(day + 1, middle)]));
        for (const day of days) pen.dot(...at(day, middle), 1.75 * size, colour(line));
      });
      pen.labels(lines.map((line) => ({ line, y: height(line.daily.middle[lastKnown(line.daily.middle)]) })));
    },
    explain: (day) => ({
      title: date(xs[day], { weekday: "long" }),
      rows: lines
        .filter(({ daily }) => daily.middle[day] !== null)
        .map((line) => [line, write(line.daily.middle[day]), `${write(line.daily.low[day])} to ${write(line.daily.high[day])}`]),
    }),
  });
}

function drawShares(element) {
  const others = history.others && { key: "Other arms", mark: "none", share: history.others, out: null };
  const lines = [...history.lines, ...(others ? [others] : [])].reverse();
  const [start, last] = [history.times[0], history.times.at(-1)];
  // An experiment that has ended keeps a short tail, to show where the traffic went.
  const end = Math.max(history.ended ? 0 : history.now, last + (last - start) * 0.06);
  const xs = [...history.times, end].map((time, point) => time + point * 1e-4);
  const shares = lines.map((line) => [...line.share, line.share.at(-1)]);
  let sums = xs.map(() => 0);
  const tops = shares.map((share) => (sums = sums.map((sum, point) => sum + share[point])));
  const fill = (line) => faded(colour(line), 0.72);
  const clock = (time, style) => new Date(time * 1000).toLocaleString(undefined, style);
  const tickStyle = (step) =>
    step >= 86400 ? { month: "short", day: "numeric" }
    : end - start > 86400 ? { weekday: "short", hour: "numeric" }
    : { timeStyle: step < 60 ? "medium" : "short" };

  show(element, {
    data: [xs, ...tops],
    series: lines.map((line, n) => ({
      paths: uPlot.paths.stepped({ align: 1 }),
      stroke: token("--card"),
      width: 1,
      fill: n ? undefined : fill(line),
      points: { show: false },
    })),
    bands: lines.slice(1).map((line, n) => ({ series: [n + 2, n + 1], fill: fill(line) })),
    scales: { y: { range: [0, 1] } },
    x: { label: "Time", space: 96, values: (_, ticks, __, ___, step) => ticks.map((time) => clock(time, tickStyle(step))) },
    y: { splits: [0, 0.25, 0.5, 0.75, 1], values: (_, ticks) => ticks.map(percent), grid: { show: false } },
    decorate(plot, pen) {
      const middle = (n, point) => plot.valToPos(tops[n][point] - shares[n][point] / 2, "y");
      lines.forEach((line, n) => {
        if (!line.out) return;
        const x = plot.valToPos(xs[line.out], "x");
        pen.rule([x, 0], [x, pen.height]);
        pen.cross(x, middle(n, line.out - 1), token("--ink"));
      });
      pen.labels(lines.map((line, n) => ({ line, y: middle(n, xs.length - 1) })).reverse());
    },
    // The shares hold from one point to the next, so the one before the cursor applies.
    pointAt: (time) => Math.max(xs.findLastIndex((x) => x <= time), 0),
    explain: (point) => ({
      title: clock(xs[point], { dateStyle: "medium", timeStyle: "medium" }),
      rows: lines.map((line, n) => [line, percent(shares[n][point]), ""]).reverse(),
    }),
  });
}

function show(element, chart) {
  const pointer = plots.get(element.id)?.cursor;
  plots.get(element.id)?.destroy();
  plots.delete(element.id);
  if (!chart) return;
  const labelWidth = element.clientWidth < 420 ? 96 : 118;
  const axis = { stroke: token("--soft"), font: FONT, labelFont: FONT, ticks: { show: false } };
  const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
  const options = {
    width: element.clientWidth,
    height: element.clientHeight,
    padding: [10, labelWidth, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    series: [{}, ...chart.series],
    bands: chart.bands,
    scales: chart.scales,
    axes: [
      { ...axis, grid: { show: false }, size: 30, gap: 9, labelSize: 18, ...chart.x },
      { ...axis, grid: { stroke: token("--line"), width: 1 }, size: 56, space: 40, ...chart.y },
    ],
    hooks: {
      draw: [(plot) => annotate(plot, labelWidth, chart.decorate)],
      setCursor: [(plot) => explain(plot, tip, chart)],
    },
  };
  const plot = new uPlot(options, chart.data, element);
  plot.over.append(tip);
  plots.set(element.id, plot);
  if (pointer?.left >= 0) queueMicrotask(() => plot.setCursor({ left: pointer.left, top: pointer.top }));
}

// Gives `decorate` a pen that draws in CSS pixels, from the corner of the plotting area.
function annotate(plot, labelWidth, decorate) {
  const { ctx, bbox } = plot;
  const [width, height] = [bbox.width / uPlot.pxRatio, bbox.height / uPlot.pxRatio];
  const stroke = (style, lineWidth, dash, ...segments) => {
    Object.assign(ctx, { strokeStyle: style, lineWidth, lineCap: "round" });
    ctx.setLineDash(dash);
    ctx.beginPath();
    for (const [from, to] of segments) {
      ctx.moveTo(...from);
      ctx.lineTo(...to);
    }
    ctx.stroke();
  };
  const fitted = (text) => {
    const letters = [...text];
    const cut = (kept) => letters.slice(0, kept - (kept >> 1)).join("") + "…" + letters.slice(-(kept >> 1)).join("");
    for (let kept = Math.min(letters.length, 24); ctx.measureText(text).width > labelWidth - 22 && kept > 2; ) {
      text = cut(--kept);
    }
    return text;
  };
  ctx.save();
  ctx.translate(bbox.left, bbox.top);
  ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
  decorate(plot, {
    width,
    height,
    rule: (from, to) => stroke(token("--soft"), 1, [3, 3], [from, to]),
    lines: (style, lineWidth, segments) => stroke(style, lineWidth, [], ...segments),
    dot(x, y, radius, style) {
      ctx.fillStyle = style;
      ctx.beginPath();
      ctx.arc(x, y, radius, 0, 2 * Math.PI);
      ctx.fill();
    },
    cross(x, y, style) {
      const arms = [[[x - 4, y - 4], [x + 4, y + 4]], [[x - 4, y + 4], [x + 4, y - 4]]];
      stroke(token("--card"), 5, [], ...arms);
      stroke(style, 2, [], ...arms);
    },
    // Each name stands beside its own line, so that none is told by its colour alone.
    labels(ends) {
      Object.assign(ctx, { font: FONT, textAlign: "left", textBaseline: "middle" });
      ends.sort((a, b) => a.y - b.y);
      ends.reduce((least, end) => (end.y = Math.max(end.y, least)) + LABEL_GAP, 2);
      ends.reduceRight((most, end) => (end.y = Math.min(end.y, most)) - LABEL_GAP, height - 2);
      for (const { line, y } of ends) {
        const x = width + 13;
        if (line.out === null) stroke(colour(line), 3, [], [[x - 3, y], [x + 3, y]]);
        else stroke(colour(line), 1.75, [], [[x - 3, y - 3], [x + 3, y + 3]], [[x - 3, y + 3], [x + 3, y - 3]]);
        ctx.fillStyle = token(line.out === null ? "--ink" : "--soft");
        ctx.fillText(fitted(line.key), x + 9, y);
      }
    },
  });
  ctx.restore();
}

function explain(plot, tip, chart) {
  const { left, idx } = plot.cursor;
  tip.hidden = idx === null || idx === undefined;
  if (tip.hidden) return;
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const { title, rows } = chart.explain(chart.pointAt?.(plot.posToVal(left, "x")) ?? idx);
  tip.replaceChildren(
    make("small", {}, title),
    ...rows.map(([line, value, note]) =>
      make("div", {}, make("span", { className: `mark mark-${line.mark}` }), make("bdi", {}, line.key), make("b", {}, value), make("small", {}, note)),
    ),
  );
  const beside = left > plot.over.clientWidth / 2 ? left - tip.offsetWidth - 12 : left + 12;
  tip.style.left = `${Math.max(Math.min(beside, plot.width - 56 - tip.offsetWidth), -48)}px`;
}

function draw() {
  if (!history || !document.querySelector("#charts")) return;
  drawIntervals(document.querySelector("#intervals"));
  drawShares(document.querySelector("#shares"));
  drawDays(document.querySelector("#days"));
}

// The history is fetched only when the page says that it has grown.
async function refresh() {
  const { source, version } = document.querySelector("#charts")?.dataset ?? {};
  if (!source || version === loaded) return;
  loaded = version;
  try {
    const answer = await fetch(source, { redirect: "error" });
    history = await answer.json();
  } catch {
    // The page's own update reports an outage, and calls here again.
    loaded = null;
    return;
  }
  await document.fonts.ready;
  draw();
}

document.addEventListener("htmx:afterSettle", refresh);
document.addEventListener("change", ({ target }) => target.name === "measure" && draw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("resize", draw);
refresh();
