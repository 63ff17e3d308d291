// All that comes from the service is put on the page as text, never as markup.

const $ = id => document.getElementById(id);
const main = document.querySelector("main");
const SHOWN_ERRORS = 5;
const LIMITS = {
  host: ["Hosts", "each is at its polite pace"],
  cpu: ["CPU", "add a replica to go faster"],
  memory: ["Memory", "nothing starts until it falls"],
  ceiling: ["A ceiling", "on fetches at once"],
  scaling: ["Scaling", "the budget is still growing"],
  storage: ["Storage", "results wait to be written"],
  "page limit": ["Page limit", "a job is nearly done"],
};

let token = sessionStorage.getItem("token");
let history = [];
let timer;

const count = number => Math.round(number).toLocaleString("en");
const short = number => (number < 10 ? String(+number.toFixed(1)) : count(number));
const withoutScheme = url => url.replace(/^https?:\/\//, "");
const megabytes = bytes => bytes / 1e6;

function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${count(seconds * 1000)} ms`;
  if (seconds < 120) return `${short(seconds)} s`;
  return seconds < 7200 ? `${count(seconds / 60)} min` : `${short(seconds / 3600)} h`;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className && { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const cell = (className, ...children) => element("td", className, ...children);
const row = (...cells) => element("tr", "", ...cells);

function wideCell(text, note) {
  const made = cell("wide", text, ...(note ? [element("small", "", note)] : []));
  made.title = note ? `${text}\n${note}` : text;
  return made;
}

async function call(path, method = "GET", body) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function drawChart(svg, valueOf) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, top, bottom] = [42, 8, height - 20];
  const most = Math.max(1, ...history.map(valueOf));
  const unit = 10 ** Math.floor(Math.log10(most));
  const ceiling = [1, 2, 3, 4, 6, 8, 10].map(step => step * unit).find(value => value >= most);
  const end = history.at(-1)?.time ?? 0;
  const span = Math.max(30, end - (history[0]?.time ?? 0));
  const x = time => width - 1 - ((end - time) / span) * (width - 1 - left);
  const y = value => bottom - (value / ceiling) * (bottom - top);
  const points = history.map(sample => `${x(sample.time)},${y(valueOf(sample))}`).join(" ");
  const floor = history.length ? ` ${x(end)},${bottom} ${x(history[0].time)},${bottom}` : "";
  svg.replaceChildren(
    ...[0, ceiling / 2, ceiling].flatMap(value => [
      shape("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, short(value)),
    ]),
    shape("text", { x: left, y: height - 2 }, `${duration(span)} ago`),
    shape("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
    shape("polygon", { points: points + floor }),
    shape("polyline", { points }),
  );
}

function drawCharts() {
  drawChart($("rate-chart"), sample => sample.rate);
  drawChart($("memory-chart"), sample => megabytes(sample.memory));
}

function showFigures(now) {
  const idle = now.running ? "there is room for more" : "waiting for work";
  const [limit, note] = LIMITS[now.limited_by] ?? [now.limited_by ?? "Nothing", idle];
  const texts = {
    done: count(now.done),
    failed: `${count(now.failed)} failed, ${count(now.cancelled)} cancelled`,
    queued: count(now.queued),
    wait: now.queued ? `${duration(now.queue_wait_seconds)} mean wait` : "nothing waits",
    running: count(now.running),
    budget: `room for ${count(now.desired_concurrency)}`,
    browsers: count(now.browsers),
    tabs: `${now.busy_tabs} of ${now.tabs} tabs busy`,
    limit,
    "limit-note": note,
    rate: short(now.pages_per_second),
    memory: `${count(megabytes(now.memory_bytes))} MB`,
  };
  for (const [id, text] of Object.entries(texts)) $(id).textContent = text;
}

function cancelButton(job) {
  const button = element("button", "quiet", "Cancel");
  button.dataset.job = job.id;
  button.onclick = () => {
    if (confirm(`Cancel the job for ${job.url}?`)) call(`monitor/jobs/${job.id}`, "DELETE").catch(showTrouble);
  };
  return button;
}

function jobRow(job) {
  const isRunning = job.status === "scraping";
  const bar = Object.assign(element("progress"), { max: job.total || 1, value: job.completed });
  const batch = job.kind === "crawl" ? "" : `a batch of ${count(job.total)}`;
  return row(
    wideCell(withoutScheme(job.url), job.error ?? job.warning ?? batch),
    cell("extra", job.owner),
    cell("", element("span", `pill ${job.status}`, job.status)),
    cell("extra", bar),
    cell("number", count(job.completed), element("span", "extra", ` / ${count(job.total)}`)),
    cell(`number extra ${job.failed ? "bad" : ""}`, count(job.failed)),
    cell("number extra", isRunning ? duration(job.seconds_left) : ""),
    cell("", isRunning ? cancelButton(job) : ""),
  );
}

function hostRow(host) {
  const pace = host.interval ? `${short(1 / host.interval)} a second` : "free";
  return row(
    wideCell(host.host),
    cell("number", `${host.running} / ${host.limit}`),
    cell("number", duration(host.latency)),
    host.paused_for ? cell("number warn", `paused ${duration(host.paused_for)}`) : cell("number", pace),
  );
}

function errorRow({ time, url, error }) {
  const when = new Date(time * 1000).toLocaleTimeString([], { hour12: false });
  return row(wideCell(withoutScheme(url), error), cell("number", element("small", "", when)));
}

function showState(state) {
  history = state.history;
  showFigures(state.figures);
  drawCharts();
  const focused = document.activeElement.dataset.job;
  $("jobs").replaceChildren(...state.jobs.map(jobRow));
  [...$("jobs").querySelectorAll("button")].find(each => each.dataset.job === focused)?.focus();
  $("hosts").replaceChildren(...state.hosts.map(hostRow));
  $("errors").replaceChildren(...state.errors.slice(0, SHOWN_ERRORS).map(errorRow));
  $("causes").replaceChildren(
    ...state.causes.map(([cause, times]) => element("span", "pill bad", `${cause} × ${count(times)}`)),
  );
}

function showConnection(className, text) {
  Object.assign($("connection"), { className: `pill ${className}`, textContent: text, hidden: false });
}

function showTrouble(error) {
  showConnection("bad", error.status ? error.message : "no connection");
}

function enter({ isOperator }) {
  sessionStorage.setItem("token", token);
  main.classList.toggle("caller", !isOperator);
  main.hidden = $("sign-out").hidden = false;
  $("sign-in").hidden = true;
}

function signOut(why = "") {
  token = null;
  clearTimeout(timer);
  sessionStorage.removeItem("token");
  main.hidden = $("sign-out").hidden = $("connection").hidden = $("result").hidden = true;
  $("sign-in").hidden = false;
  $("sign-in-error").textContent = why;
  $("token").value = "";
  $("token").focus();
}

async function refresh() {
  clearTimeout(timer);
  const used = token;
  const state = await call("monitor").catch(error => error);
  if (token !== used) return;
  if (state.status === 401) return signOut("That token is not valid.");
  if (state.status === 403) {
    enter({ isOperator: false });
    return showConnection("", "monitoring is for the operator");
  }
  if (state instanceof Error) {
    showTrouble(state);
  } else {
    enter({ isOperator: true });
    showConnection("live", "live");
    showState(state);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, document.hidden ? 10_000 : 1000);
}

function showResult(title, about, text, className = "") {
  Object.assign($("result-title"), { textContent: title, className });
  $("result-about").textContent = about;
  $("result-text").textContent = text;
  $("result").hidden = false;
}

$("try").onsubmit = async event => {
  event.preventDefault();
  const [button, started] = [$("try").querySelector("button"), performance.now()];
  button.disabled = true;
  try {
    const body = { url: $("url").value, onlyMainContent: !$("whole").checked };
    const { markdown, metadata } = (await call("v2/scrape", "POST", body)).data;
    const facts = [metadata.url, `${count(markdown.length)} characters`];
    facts.push(duration((performance.now() - started) / 1000));
    showResult(metadata.title ?? "No title", facts.join(" · "), markdown);
  } catch (error) {
    showResult("Could not read that", error.message, "", "bad");
  }
  button.disabled = false;
};
$("sign-in").onsubmit = event => {
  event.preventDefault();
  token = $("token").value.trim();
  if (/^[!-~]+$/.test(token)) refresh();
  else signOut("That token is not valid.");
};
$("sign-out").onclick = () => signOut();
addEventListener("resize", () => main.hidden || drawCharts());

if (token) refresh();
else signOut();
