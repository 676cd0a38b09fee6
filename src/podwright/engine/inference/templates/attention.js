"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
// A head's number may also be the count of heads, which stands for the layer's mean.
const state = { ...data.start };
let map, squares;

// Text only ever enters the page as a text node.
function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}
const upTo = (count) => [...Array(count).keys()];
const percent = (weight) => (weight < 0.005 ? "<1%" : `${Math.round(100 * weight)}%`);
const headName = (head) => (head === map.heads ? "mean" : String(head));
const tokens = (labels, tag = "span") => labels.map((label) => element(tag, "token", label));

// For each layer, each head's weights and then their mean, query by query.
function decoded({ weights, layers, heads, queries, keys }) {
  const bytes = atob(weights), size = queries.length * keys.length;
  const at = (n) => (bytes.charCodeAt(2 * n) + 256 * bytes.charCodeAt(2 * n + 1)) / data.whole;
  return upTo(layers).map((layer) => {
    const square = (head) => new Float32Array(size).map((_, n) => at((layer * heads + head) * size + n));
    const own = upTo(heads).map(square);
    return [...own, own[0].map((_, n) => own.reduce((sum, each) => sum + each[n], 0) / heads)];
  });
}

// Opacity follows a weight's root, so that small ones stay visible. Where several weights must
// share a pixel, the largest shows: a browser's scaling would lose thin stripes.
function paint(canvas, square, mostPixels = Infinity) {
  const keys = map.keys.length;
  const [across, down] = [keys, map.queries.length].map((count) => Math.ceil(count / mostPixels) || 1);
  Object.assign(canvas, { width: Math.ceil(keys / across), height: Math.ceil(map.queries.length / down) });
  const context = canvas.getContext("2d"), image = new ImageData(canvas.width, canvas.height);
  square.forEach((weight, n) => {
    const alpha = 4 * (Math.floor(n / keys / down) * image.width + Math.floor((n % keys) / across)) + 3;
    image.data[alpha] = Math.max(image.data[alpha], 255 * Math.sqrt(weight));
  });
  context.putImageData(image, 0, 0);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = getComputedStyle(document.body).getPropertyValue("--heat");
  context.fillRect(0, 0, canvas.width, canvas.height);
  return canvas;
}

// One button of a group is in the tab order, and the arrow keys move among them.
function press(group, chosen) {
  const hadFocus = group.contains(document.activeElement);
  group.querySelectorAll("button").forEach((button, n) => {
    button.setAttribute("aria-pressed", n === chosen);
    button.tabIndex = n === chosen ? 0 : -1;
    if (hadFocus && n === chosen) button.focus({ preventScroll: true });
  });
}

function onArrows(group, move) {
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  group.onkeydown = (event) => {
    if (!steps[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(...steps[event.key]);
    document.activeElement.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
}
const within = (value, count) => Math.max(0, Math.min(value, count - 1));

function showKind(kind) {
  map = data.maps.find((each) => each.kind === kind);
  squares = decoded(map);
  document.body.style.setProperty("--maps", map.heads + 1);
  document.body.style.setProperty("--keys", map.keys.length);
  document.body.classList.toggle("long", Math.max(map.queries.length, map.keys.length) > 24);
  drawGrid();
  byId("layer").replaceChildren(...upTo(map.layers).map((n) => new Option(n, n)));
  byId("head").replaceChildren(...upTo(map.heads + 1).map((n) => new Option(headName(n), n)));
  const queries = tokens(map.queries, "button"), rows = tokens(map.queries);
  for (const list of [queries, rows]) {
    list.forEach((token, n) => (token.onpointermove = token.onclick = () => showQuery(n)));
  }
  byId("queries").replaceChildren(...queries);
  byId("rows").replaceChildren(...rows);
  byId("columns").replaceChildren(...tokens(map.keys));
  const height = Math.max(map.queries.length, map.keys.length);
  byId("lines").setAttribute("viewBox", `0 0 1 ${height}`);
  byId("lines").style.height = `calc(${height} * var(--row))`;
  showHead(state.layer, state.head);
}

function drawGrid() {
  const mean = (head) => (head === map.heads ? "mean" : "");
  const cells = [element("span", ""), ...upTo(map.heads + 1).map((n) => element("span", mean(n), headName(n)))];
  squares.forEach((heads, layer) => {
    cells.push(element("span", "layer", layer));
    heads.forEach((square, head) => {
      const button = element("button", mean(head));
      button.title = `Layer ${layer}, ${mean(head) || `head ${head}`}`;
      button.onclick = () => showHead(layer, head);
      button.append(paint(element("canvas", ""), square, 22));
      cells.push(button);
    });
  });
  byId("grid").replaceChildren(...cells);
}

function showHead(layer, head) {
  byId("layer").value = state.layer = within(layer, map.layers);
  byId("head").value = state.head = within(head, map.heads + 1);
  press(byId("grid"), state.layer * (map.heads + 1) + state.head);
  paint(byId("large"), squares[state.layer][state.head]);
  showQuery(state.query);
}

function showQuery(wanted, key) {
  const query = (state.query = within(wanted, map.queries.length)), count = map.keys.length;
  const row = [...squares[state.layer][state.head].subarray(query * count, (query + 1) * count)];
  press(byId("queries"), query);
  for (const [id, chosen] of [["queries", query], ["rows", query], ["columns", key]]) {
    [...byId(id).children].forEach((token, n) => token.classList.toggle("chosen", n === chosen));
  }
  byId("marker").style.top = `calc(${query} * var(--row))`;
  byId("lines").replaceChildren(...row.map((weight, n) => line(query + 0.5, n + 0.5, weight)));
  byId("keys").replaceChildren(...tokens(map.keys).map((token, n) => {
    const both = element("div", row[n] ? "" : "unseen");
    both.append(token, element("span", "weight", row[n] < 0.005 ? "" : percent(row[n])));
    return both;
  }));
  const most = upTo(count).sort((a, b) => row[b] - row[a]).filter((n, rank) => !rank || row[n] >= 0.005);
  const named = (key === undefined ? most.slice(0, 3) : [key])
    .map((n) => `${row[n] ? percent(row[n]) : "0%"} to “${map.keys[n]}”`);
  byId("reading").textContent = `“${map.queries[query]}” gives ${new Intl.ListFormat("en-GB").format(named)}.`;
}

function line(from, to, weight) {
  const path = document.createElementNS(byId("lines").namespaceURI, "path");
  path.setAttribute("d", `M0 ${from}C.5 ${from} .5 ${to} 1 ${to}`);
  Object.assign(path.style, { strokeWidth: 1 + 7 * weight, opacity: Math.min(1, 1.3 * Math.sqrt(weight)) });
  return path;
}

onArrows(byId("grid"), (down, right) => showHead(state.layer + down, state.head + right));
onArrows(byId("queries"), (down, right) => showQuery(state.query + down + right));
byId("layer").onchange = byId("head").onchange = () => showHead(+byId("layer").value, +byId("head").value);
byId("large").onpointermove = byId("large").onclick = ({ offsetX, offsetY, target }) => showQuery(
  Math.floor((offsetY / target.clientHeight) * map.queries.length),
  within(Math.floor((offsetX / target.clientWidth) * map.keys.length), map.keys.length),
);
byId("large").onpointerleave = () => showQuery(state.query);
for (const input of document.getElementsByName("kind")) {
  input.checked = input.value === state.kind;
  input.onchange = () => showKind(input.value);
}
matchMedia("(prefers-color-scheme: dark)").onchange = () => showKind(map.kind);
showKind(state.kind);
