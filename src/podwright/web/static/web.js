// The address is the page's only state: the server keeps none. Each question is asked by address,
// and a newer one cancels the last, so that no late answer can land beside another question.
"use strict";
const $ = (id) => document.getElementById(id);
const PLOTLY = document.currentScript.dataset.plotly;
const UNREACHABLE = "The server does not answer. Check that podwright ui is running, and try again.";
const state = document.body.classList;

let asking = new AbortController();
let shown = typed(); // the form as it was when the answer on the screen was asked for
let lastAsked = shown; // answered or not
let answered = Promise.resolve(true);
let plotly;

function typed() {
  const { model, scenario, config } = $("form").elements;
  const filled = model ?? scenario;
  config.disabled = !config.dataset.uploads.split(" ").includes(filled?.value) || !config.value;
  const query = new URLSearchParams(new FormData($("form")));
  if (!config.disabled) query.delete(filled.name);
  return `/?${query}`;
}

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function alertOf(heading, text, kind = "error") {
  const card = element("section", `card message ${kind}`);
  card.role = "alert";
  card.append(element("h2", "", heading), element("p", "", text));
  return card;
}

async function fetched(address, options) {
  const reply = await fetch(address, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(UNREACHABLE);
  });
  if (reply.headers.has("Podwright-Refusal") || !reply.ok) throw new Error(await reply.text());
  return reply;
}

// The form is replaced only if the question did not come from it, so that typing is never lost.
async function show(address, { withForm }) {
  asking.abort();
  const { signal } = (asking = new AbortController());
  const asked = (lastAsked = withForm ? null : typed());
  state.add("asking");
  $("form").inert = withForm;
  try {
    const text = await (await fetched(address, { signal })).text();
    signal.throwIfAborted();
    const page = new DOMParser().parseFromString(text, "text/html");
    for (const chart of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
    const [to, slurm] = [$("to")?.value, $("slurm")?.checked];
    for (const id of ["top", "lead", "rest", ...(withForm ? ["form"] : [])]) {
      $(id).replaceWith(page.getElementById(id));
    }
    if (to && $("to")?.querySelector(`[value="${to}"]`)) $("to").value = to;
    if (slurm && $("slurm")) $("slurm").checked = true;
    shown = lastAsked = asked ?? typed();
    // On a phone the form lies below the answer. An error stays beside the field that caused it.
    if (getComputedStyle($("form")).position === "static" && !$("lead").querySelector(".error")) scrollTo(0, 0);
    arrive(signal);
  } catch (error) {
    if (signal.aborted) return false;
    shown = null;
    const [card, again] = [alertOf("No answer", error.message), element("button", "button", "Try again")];
    again.onclick = () => (answered = show(withForm ? address : typed(), { withForm }));
    card.appendChild(element("p", "")).append(again);
    $("lead").replaceChildren(card);
    $("rest").replaceChildren();
    $("form").hidden = withForm; // it is another question's
  }
  state.remove("asking");
  markEdits();
  return shown !== null;
}

function arrive(signal) {
  const { address } = $("lead").dataset;
  if (address) {
    history.replaceState(null, "", address);
    sessionStorage.setItem($("form").elements.page.value, address);
  }
  draw(signal);
}

function go(address, options) {
  history[address === lastAsked ? "replaceState" : "pushState"](null, "", address);
  answered = show(address, options);
}

function markEdits() {
  state.toggle("edited", shown !== null && typed() !== shown);
}

async function draw(signal) {
  const charts = $("charts");
  if (!charts) return;
  plotly ??= new Promise((onload, onerror) => {
    document.head.append(Object.assign(document.createElement("script"), { src: PLOTLY, onload, onerror }));
  }).catch(() => (plotly = undefined));
  try {
    const { config, pictures } = await (await fetched(charts.dataset.from, { signal })).json();
    if (!(await plotly)) throw new Error(UNREACHABLE);
    for (const { title, takeaway, figure_json, remark } of pictures) {
      signal.throwIfAborted();
      const [card, chart, figure] = [element("figure", "card"), element("div", "chart"), JSON.parse(figure_json)];
      Object.assign(chart, { role: "img", ariaLabel: title });
      chart.style.height = `${figure.layout.height ?? 340}px`;
      card.append(element("h2", "", title), element("p", "takeaway", takeaway), chart);
      if (remark) card.append(element("figcaption", "remark", remark));
      charts.append(card);
      await Plotly.newPlot(chart, { ...figure, config });
      await new Promise((next) => setTimeout(next)); // the form stays alive between two charts
    }
  } catch (error) {
    if (!signal.aborted) charts.append(alertOf("No pictures", error.message, "warnings"));
  }
  charts.className = "drawn";
}

// A file is always that of the form and of the screen: an edit is answered first.
async function save(kind) {
  if (!(await answered)) return;
  if (typed() !== shown) go(typed(), { withForm: false });
  if (!(await answered)) return;
  const link = document.querySelector(`[data-download=${kind}]`);
  if (!link) return; // the message on the screen says why
  const [address, saved] = [new URL(link.href), $("saved")];
  if (kind === "export") {
    const [to, slurm] = [$("to").value, $("slurm")?.checked];
    address.pathname += `${to ? `/${to}` : ""}${slurm ? ".slurm" : ""}`;
  }
  state.add("saving");
  try {
    const reply = await fetched(address);
    const { name, notes } = JSON.parse(reply.headers.get("Podwright-File"));
    const href = URL.createObjectURL(await reply.blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    saved.replaceChildren(...notes.map((note) => element("p", "remark", note)));
  } catch (error) {
    saved.replaceChildren(alertOf("No file", error.message));
  }
  state.remove("saving");
}

// The other tabs take an upload once, now. After that, each keeps what is asked on it.
async function upload(input) {
  const body = input.files[0].slice(0, 2 ** 22); // enough for the server to see that it is too large
  try {
    const packed = await (await fetched("/config", { method: "POST", body })).text();
    if (input.matches("[data-scenario]")) {
      // The form's own first values would override the file's.
      const query = new URL(typed(), location).searchParams;
      for (const field of $("form").querySelectorAll("[data-first]")) {
        if (field.value === field.dataset.first) query.set(field.name, "");
      }
      query.delete("scenario");
      query.set("config", packed);
      return go(`/?${query}`, { withForm: true });
    }
    const withUpload = (address) => {
      const query = new URL(address, location).searchParams;
      query.delete("model");
      query.set("config", packed);
      return `/?${query}`;
    };
    for (const tab of document.querySelectorAll("[data-takes-model]")) {
      sessionStorage.setItem(tab.dataset.page, withUpload(lastOn(tab)));
    }
    go(withUpload(typed()), { withForm: true });
  } catch (error) {
    input.value = "";
    $("lead").prepend(alertOf("This upload cannot be used", error.message));
  }
}

// Only its lengths go into the question.
async function uploadData(input) {
  const [file] = input.files;
  const query = new URL(typed(), location).searchParams;
  const suffix = encodeURIComponent(file.name.split(".").pop().toLowerCase());
  const body = file.slice(0, 2 ** 26 + 1); // enough for the server to see that it is too large
  const headers = { "Podwright-Columns": encodeURIComponent($("columns").value) };
  try {
    const reply = await fetched(`/lengths/${suffix}?${query}`, { method: "POST", body, headers });
    query.set("lengths", await reply.text());
    go(`/?${query}`, { withForm: true });
  } catch (error) {
    input.value = "";
    $("lead").prepend(alertOf("This upload cannot be used", error.message));
  }
}

const lastOn = (tab) => sessionStorage.getItem(tab.dataset.page) ?? tab.href;

addEventListener("input", markEdits);
addEventListener("popstate", () => (answered = show(location.href, { withForm: true })));
addEventListener("submit", (event) => {
  event.preventDefault();
  go(typed(), { withForm: false });
});
addEventListener("change", ({ target }) => {
  if (target.matches("[data-lengths]") && target.files.length) uploadData(target);
  else if (target.matches("[type=file]") && target.files.length) upload(target);
  else if (target.matches("#form select")) $("form").requestSubmit();
});
addEventListener("click", (event) => {
  const link = event.target.closest("a:is([data-page], [data-go], [data-download], .to-form)");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches(".to-form")) $("form").scrollIntoView();
  else if (link.dataset.download) save(link.dataset.download);
  else go(link.dataset.page ? lastOn(link) : link.href, { withForm: true });
});
arrive(asking.signal);
