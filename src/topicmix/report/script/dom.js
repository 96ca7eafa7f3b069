// DOM and formatting helpers. User text reaches the page only as text nodes and attribute values.

const getById = (id) => document.getElementById(id);
const data = JSON.parse(getById("data").textContent);

/** A function in `attributes` becomes an event listener. Falsy `children`, except 0, are skipped. */
function createElement(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  return setChildren(node, ...children);
}

function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const formatNumber = (number) => number.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercent = (share) =>
  share > 0 && share < 0.0001 ? "<0.01%" : `${share >= 0.995 ? 100 : share && (100 * share).toPrecision(2)}%`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const getPositiveMax = (numbers) => numbers.reduce((max, number) => Math.max(max, number), 1e-12);
const range = (length) => Array.from({ length }, (_, i) => i);

/** Isolates `text`, so that right-to-left text keeps its direction within an English sentence. */
const createUserText = (text) => createElement("bdi", {}, text);
const createMutedText = (...text) => createElement("p", { class: "muted" }, text);
const createCard = (heading, ...content) =>
  createElement("section", { class: "card" }, createElement("h3", {}, heading), content);
const createColumns = (...children) => createElement("div", { class: "columns" }, children);
const createButton = (text, onClick, attributes = {}) =>
  createElement("button", { type: "button", click: onClick, ...attributes }, text);
const createLink = (route, attributes, ...text) =>
  createElement("a", { href: `#${route}`, ...attributes }, text);

function createBar(fraction, color) {
  const style = `width:${(100 * fraction).toFixed(1)}%;--color:${color}`;
  return createElement("i", { class: "bar", style });
}

/** `options` are [value, text] pairs. `onChange` receives the selected value. */
function createSelect(label, options, selected, onChange) {
  const select = createElement(
    "select",
    { "aria-label": label, change: () => onChange(options[select.selectedIndex][0]) },
    options.map(([value, text]) => createElement("option", { selected: value === selected }, text)),
  );
  return select;
}

/** Replaces the children of `node`, and restores keyboard focus to the control at the same index. */
function rerender(node, ...children) {
  const listControls = () => [...node.querySelectorAll("a, button, input, select")];
  const focusIndex = listControls().indexOf(document.activeElement);
  node.style.minHeight = `${node.offsetHeight}px`; // prevents a layout shift until charts are drawn
  setChildren(node, ...children);
  drawFigures().then(() => (node.style.minHeight = ""));
  if (focusIndex >= 0) (listControls()[focusIndex] ?? listControls().at(-1))?.focus({ preventScroll: true });
}

/** Creates a node with the content `render(refresh)`. Calling `refresh` renders it again. */
function createComponent(render) {
  const node = createElement("div", { class: "stack" });
  const refresh = () => rerender(node, render(refresh));
  return setChildren(node, render(refresh));
}
