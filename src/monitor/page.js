// Every text goes into the page as a text node, never as markup: rows hold what users typed.

/** @typedef {Record<string, any>} Fields */

const TONES = { healthy: "good", catching_up: "busy", measuring: "busy", restoring: "busy", rebalancing: "busy" };
const MOST_PARTITIONS = 200;

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);
/** @type {(value: number | null) => string} */
const whole = (value) => (value === null ? "?" : Math.round(value).toLocaleString("en"));
/** @type {(value: number) => string} */
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
/** @type {(share: number) => string} */
const percent = (share) => `${Math.round(share * 100)}%`;
/** @type {(name: string) => string} */
const words = (name) => name.replaceAll("_", " ");
/** @type {(time: number) => string} */
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @type {(seconds: number | null) => string} */
function span(seconds) {
  if (seconds === null) return "?";
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${compact(Math.round((seconds / size) * 10) / 10)} ${unit}`;
}

/** @type {(tag: string, attributes: Fields, ...children: (Node | string)[]) => Element} */
function make(tag, attributes, ...children) {
  const isDrawing = ["svg", "path", "line", "text"].includes(tag);
  const element = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** A heading that starts with # is of a column of numbers.
 * @type {(headings: string[], rows: string[][], whenEmpty: string) => Element} */
function table(headings, rows, whenEmpty) {
  if (!rows.length) return make("p", { class: "quiet" }, whenEmpty);
  const line = (tag, cells) =>
    make("tr", {}, ...cells.map((cell, index) => make(tag, headings[index][0] === "#" ? { class: "number" } : {}, cell)));
  return make("table", {}, line("th", headings.map((name) => name.replace("#", ""))), ...rows.map((row) => line("td", row)));
}

/** @type {(history: Fields[], names: string[]) => Element[]} */
function chart(history, names) {
  if (history.length < 2) return [make("p", { class: "quiet" }, "No history yet.")];
  const [left, right, top, bottom] = [40, 356, 8, 128];
  const [first, last] = [history[0].time, history.at(-1).time];
  const most = Math.max(1, ...history.flatMap((point) => names.map((name) => point[name] ?? 0)));
  const power = 10 ** Math.floor(Math.log10(most));
  const ceiling = [2, 4, 6, 8, 10].map((step) => step * power).find((step) => step >= most);
  const x = (time) => (left + ((time - first) / (last - first || 1)) * (right - left)).toFixed(1);
  const y = (value) => (bottom - (value / ceiling) * (bottom - top)).toFixed(1);
  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    make("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    make("text", { x: left - 6, y: y(value), dy: 4, "text-anchor": "end" }, compact(value)),
  ]);
  const times = [[first, "start"], [last, "end"]].map(([time, anchor]) =>
    make("text", { x: x(time), y: bottom + 16, "text-anchor": anchor }, clock(time)));
  const lines = names.map((name, index) => {
    const known = history.filter((point) => point[name] !== null);
    // A time in which nothing was known stays a gap.
    const steps = known.map((point, at) => `${point.time - known[at - 1]?.time < 30000 ? "L" : "M"}${x(point.time)} ${y(point[name])}`);
    return make("path", { class: `series-${index}`, d: steps.join("") });
  });
  const legend = names.map((name, index) => make("span", { class: `series-${index}` }, `${index ? "╍" : "━"} ${name}`));
  const drawing = make("svg", { viewBox: "0 0 360 148", role: "img", "aria-label": names.join(" and ") }, ...grid, ...times, ...lines);
  return [drawing, make("div", {}, ...legend)];
}

/** @type {(title: string, tone: string, headline: string, ...lines: string[]) => Element} */
const card = (title, tone, headline, ...lines) =>
  make("section", {}, make("h2", {}, title), make("div", { class: `headline ${tone}` }, headline), ...lines.map((line) => make("p", {}, line)));

/** @type {(picture: Fields, hearsWorkers: boolean) => Element[]} */
function cards(picture, hearsWorkers) {
  const stages = picture.stages.map((stage) => {
    const catchUp = stage.catch_up_seconds === null ? "" : `, caught up in about ${span(stage.catch_up_seconds)}`;
    const lag = stage.records ? `${whole(stage.records)} records, the oldest ${span(stage.seconds)} old${catchUp}` : "No lag";
    const title = stage.stage === "ingest" ? "Ingest" : "Compute";
    return card(title, TONES[stage.cause] ?? "bad", words(stage.trend), lag, hearsWorkers ? `Diagnosis: ${stage.diagnosis}` : "");
  });
  if (!hearsWorkers) return stages;
  const isSplit = picture.workers.some((worker) => worker.stages.length === 1);
  const wanted = isSplit ? picture.stages[0].desired_replicas + picture.stages[1].desired_replicas : picture.desired_replicas;
  const reasons = isSplit ? picture.stages.map((stage) => `${stage.stage} wants ${stage.desired_replicas}: ${stage.reason}`) : [picture.reason];
  return [...stages, card("Pool", "", `${picture.workers.length} running, ${wanted} wanted`, ...reasons)];
}

/** @type {(name: string, counts: Record<string, number>) => Element} */
function shares(name, counts) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const rows = Object.entries(counts).sort((left, right) => right[1] - left[1]);
  return table([name, "#Records", "#Share"], rows.map(([kind, count]) => [words(kind), whole(count), percent(count / total)]), "None.");
}

/** @type {(status: Fields) => void} */
function show({ name, error, picture, history, outcomes, dead_letters: deadLetters, views }) {
  document.title = `Freshet: ${name}`;
  byId("name").textContent = name;
  showPicture(picture, error);
  byId("lag-chart").replaceChildren(...chart(history, ["ingest", "compute"]));
  byId("rate-chart").replaceChildren(...chart(history, ["arriving", "done"]));
  byId("worker-chart").replaceChildren(...chart(history, ["running", "wanted"]));
  byId("outcomes").replaceChildren(shares("Outcome", outcomes));
  byId("dead-letters").replaceChildren(shares("Cause", deadLetters));
  byId("lookup").hidden = !views.length;
  byId("lookup-off").hidden = views.length > 0;
  const choice = byId("lookup").elements.view;
  if (!choice.length) choice.append(...views.map((view) => make("option", {}, view)));
}

/** @type {(entries: Fields[]) => void} */
function showWithheld(entries) {
  const formatTime = (timeMs) => new Date(timeMs).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
  const rows = entries.map((entry) => [entry.view, entry.columns.join(", "), entry.description, formatTime(entry.until), entry.hint]);
  byId("withheld").hidden = !rows.length;
  byId("withheld-columns").replaceChildren(table(["View", "Columns", "Cause", "Until", "Fix"], rows, ""));
}

/** @type {(picture: Fields | null, error: string | null) => void} */
function showPicture(picture, error) {
  byId("error").hidden = !error;
  byId("error").textContent = picture ? error : `Lag is unknown: ${error}`;
  byId("time").textContent = picture ? `as of ${clock(picture.time)}` : "";
  showWithheld(picture?.withheld ?? []);
  byId("cards").replaceChildren(...(picture ? cards(picture, !error) : []));
  const workers = (picture?.workers ?? []).map((worker) => [
    worker.name, worker.stages.join(", "), whole(worker.source_partitions), worker.shards.join(" "), percent(worker.busy),
    `${compact(Math.round(worker.state_bytes / 2 ** 20 * 10) / 10)} MiB`, percent(worker.memory), worker.hindrances.map(words).join(", "),
  ]);
  const headings = ["Worker", "Stages", "#Source partitions", "Shards", "#Busy", "#State", "#Of room for state", "Hindered by"];
  byId("workers").replaceChildren(table(headings, workers, error ? "Unknown." : "No worker is running."));
  const lags = (picture?.stages ?? []).flatMap(({ stage, partitions }) => partitions.map((lag) => ({ stage, ...lag })));
  const rank = (lag) => (lag.trend === "caught_up" ? 0 : lag.seconds ?? Number.MAX_VALUE);
  const partitions = lags.sort((left, right) => rank(right) - rank(left)).slice(0, MOST_PARTITIONS).map((lag) => [
    lag.stage, `${lag.topic}[${lag.partition}]`, whole(lag.records), span(lag.seconds), whole(lag.arriving), whole(lag.done),
    words(lag.trend), lag.worker ?? "",
  ]);
  const columns = ["Stage", "Partition", "#Records", "#Oldest", "#In a second", "#Out a second", "Trend", "Worker"];
  byId("partitions").replaceChildren(table(columns, partitions, "Unknown."));
}

/** @type {(path: string) => Promise<Fields>} */
const ask = (path) => fetch(path, { cache: "no-store", signal: AbortSignal.timeout(15000) }).then((answer) => answer.json());

/** @type {() => Promise<void>} */
async function refresh() {
  await ask("status").then(show, () => showPicture(null, "the monitor does not answer"));
  setTimeout(refresh, 2000);
}

/** @type {(query: URLSearchParams) => Promise<void>} */
async function lookUp(query) {
  const row = await ask(`row?${query}`).catch(() => ({ error: "The monitor does not answer." }));
  if (row.error) return byId("row").replaceChildren(make("p", { class: "bad" }, row.error));
  const state = row.as_of === null ? "has no row, and so the empty row's values" : `as of ${clock(row.as_of)}`;
  const values = Object.entries(row.features).map(([name, value]) => [name, value === null ? "absent" : JSON.stringify(value)]);
  byId("row").replaceChildren(make("p", {}, `${query.get("key")} ${state}`), table(["Feature", "Value"], values, ""));
}

// The address names the row, so that it can be passed on. A fragment stays out of proxies' logs.
byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  const query = new URLSearchParams(new FormData(event.target));
  history.replaceState(null, "", `#${query}`);
  lookUp(query);
});
const named = new URLSearchParams(location.hash.slice(1));
if (named.has("view") && named.has("key")) lookUp(named);
refresh();
