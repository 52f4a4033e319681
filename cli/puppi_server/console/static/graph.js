// Moves the camera over a graph that the server has laid out.
"use strict";
(() => {
  const graph = document.getElementById("graph");
  if (!graph) return;
  const camera = document.getElementById("camera");
  const pointers = new Map();
  let view = { x: 0, y: 0, scale: 1 };
  let [travel, timer, shown] = [0, null, null];

  function look(x, y, scale) {
    view = { x, y, scale };
    camera.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    graph.classList.toggle("far", scale < 0.35);
    // Not for each step of a drag, since browsers limit how often the history may be written.
    clearTimeout(timer);
    timer = setTimeout(tell, 300);
  }

  // Gives the point at the centre, which holds for a window of another size too.
  function tell() {
    const { x, y, scale } = view;
    const detail = { x: (graph.clientWidth / 2 - x) / scale, y: (graph.clientHeight / 2 - y) / scale, scale };
    document.dispatchEvent(new CustomEvent("looked", { detail }));
  }

  function centre(x, y, scale) {
    look(graph.clientWidth / 2 - x * scale, graph.clientHeight / 2 - y * scale, scale);
  }

  function fit() {
    const { width, height } = document.getElementById("scene").dataset;
    centre(width / 2, height / 2, Math.min((graph.clientWidth - 24) / width, (graph.clientHeight - 32) / height, 1.1));
  }

  function zoom(factor, x = graph.clientWidth / 2, y = graph.clientHeight / 2) {
    const scale = Math.min(Math.max(view.scale * factor, Math.min(view.scale, 0.02)), 2.5);
    const ratio = scale / view.scale;
    look(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
  }

  function showNode(node) {
    graph.querySelector(".here")?.classList.remove("here");
    shown = node.dataset.key;
    centre(node.dataset.x, node.dataset.y, Math.max(view.scale, 0.9));
  }

  function inside({ clientX, clientY }) {
    const box = graph.getBoundingClientRect();
    return [clientX - box.left, clientY - box.top];
  }

  function light({ target }) {
    const key = target.closest(".node")?.dataset.key;
    for (const edge of graph.querySelectorAll(".edge")) {
      edge.classList.toggle("lit", edge.dataset.from === key || edge.dataset.to === key);
    }
  }

  graph.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.04 : event.ctrlKey ? 0.01 : 0.002)), ...inside(event));
  }, { passive: false });
  graph.addEventListener("pointerdown", (event) => {
    if (event.button === 0) pointers.set(event.pointerId, inside(event));
    travel = 0;
  });
  addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = inside(event);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    const apart = (from, to) => Math.hypot(from[0] - to[0], from[1] - to[1]);
    pointers.set(event.pointerId, now);
    travel += apart(before, now);
    if (other) zoom(apart(now, other) / (apart(before, other) || 1), ...other);
    else look(view.x + now[0] - before[0], view.y + now[1] - before[1], view.scale);
  });
  for (const name of ["pointerup", "pointercancel"]) addEventListener(name, (event) => pointers.delete(event.pointerId));
  // A drag that ends on a node is no click.
  graph.addEventListener("click", (event) => travel > 5 && event.detail && event.preventDefault(), true);
  graph.addEventListener("dragstart", (event) => event.preventDefault());
  graph.addEventListener("pointerover", light);
  // On the parent, since Chromium makes an SVG element with a focus listener a tab stop.
  graph.parentNode.addEventListener("focusin", (event) => {
    light(event);
    const node = event.target.matches(".node a:focus-visible") && event.target.closest(".node");
    // A live update gives the focus back to the same node, which must not move the camera.
    if (node && node.dataset.key !== shown) showNode(node);
    if (node) node.classList.add("here");
  });
  graph.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
    if (step) look(view.x + step[0], view.y + step[1], view.scale);
    if (!event.ctrlKey && !event.metaKey && "+=-".includes(event.key)) zoom(event.key === "-" ? 0.77 : 1.3);
  });
  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => (button.dataset.zoom === "fit" ? fit() : zoom(Number(button.dataset.zoom))));
  }

  document.addEventListener("filtered", ({ detail: found }) => {
    const keys = new Set(found?.map((node) => node.dataset.key));
    for (const edge of graph.querySelectorAll(".edge")) {
      edge.classList.toggle("out", Boolean(found) && !(keys.has(edge.dataset.from) && keys.has(edge.dataset.to)));
    }
    for (const link of graph.querySelectorAll("a.group")) found ? link.setAttribute("tabindex", -1) : link.removeAttribute("tabindex");
  });
  document.addEventListener("click", tell, true);
  document.getElementById("search")?.addEventListener("focus", () => (shown = null));

  // After the search is back, which may change the size of the stage.
  document.addEventListener("DOMContentLoaded", () => {
    const saved = history.state?.view;
    if (saved) return centre(saved.x, saved.y, saved.scale);
    fit();
    // A phone would show a large graph too small to read, so it starts at what matters most.
    const first = [".focus", ".failed", ".quarantined", ""].map((kind) => graph.querySelector(`.node${kind}`)).find(Boolean);
    if (graph.clientWidth < 760 && view.scale < 0.5) centre(first.dataset.x, first.dataset.y, 0.7);
  });
})();
