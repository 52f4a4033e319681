// What every page has: local times, live regions, search, and forms that ask first or submit themselves.
"use strict";
(() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const byId = (id) => document.getElementById(id);
  const two = (number) => String(number).padStart(2, "0");
  let [only, found, turn] = [history.state?.only ?? null, null, 0];

  function showTimes() {
    for (const time of all("time:not([title])")) {
      const at = new Date(time.dateTime);
      const clock = [at.getHours(), at.getMinutes(), at.getSeconds()].map(two).join(":");
      const day = `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())}`;
      time.title = time.textContent;
      time.textContent = time.classList.contains("clock") ? clock : `${day} ${clock}`;
    }
  }

  // What a page adds to its entry in the browser's history comes back with Back, and with a reload.
  function remember(values) {
    history.replaceState({ ...history.state, ...values }, "");
  }

  function filter() {
    if (!byId("search")) return;
    // Without its quotes, a name from SQL is found as it was pasted.
    const words = byId("search").value.toLowerCase().replace(/["`]/g, "").split(/\s+/).filter(Boolean);
    const fitting = all("[data-words]").filter((item) => {
      const fits = (!only || item.dataset.condition.split(" ").includes(only)) && words.every((word) => item.dataset.words.includes(word));
      item.classList.toggle("out", !fits);
      for (const link of all("a", item)) fits ? link.removeAttribute("tabindex") : link.setAttribute("tabindex", -1);
      return fits;
    });
    for (const chip of all("[data-only]")) chip.setAttribute("aria-pressed", chip.dataset.only === only);
    found = only || words.length ? fitting : null;
    byId("found").textContent = found ? `${found.length} found` : "";
    document.dispatchEvent(new CustomEvent("filtered", { detail: found }));
  }

  function search() {
    turn = 0;
    remember({ search: byId("search").value, only });
    filter();
  }

  // A region is replaced only when the server's HTML for it differs, so that selection and focus mostly survive.
  const served = new Map(all("[data-live]").map((region) => [region.id, region.outerHTML]));
  const isAtEnd = (region) => region.scrollTop + region.clientHeight >= region.scrollHeight - 4;
  const isSelected = (region) => !getSelection().isCollapsed && region.contains(getSelection().anchorNode);
  // The newest lines of a log that someone is reading, which are shown once they ask, or scroll to its end.
  let held = null;

  function replace(region) {
    const old = byId(region.id);
    const { scrollTop } = old;
    const focused = old.contains(document.activeElement) && document.activeElement;
    const radios = all("input[type=radio]", old);
    const isOwnChoice = radios.some((input) => input.checked !== input.defaultChecked);
    const chosen = radios.filter((input) => isOwnChoice && input.checked).map((input) => `${input.name}=${input.value}`);
    old.replaceWith(region);
    region.scrollTop = "follow" in region.dataset ? region.scrollHeight : scrollTop;
    for (const input of all("input[type=radio]", region)) input.checked ||= chosen.includes(`${input.name}=${input.value}`);
    const twin = focused === old ? region : focused && all("a", region).find((link) => link.getAttribute("href") === focused.getAttribute("href"));
    if (twin) twin.focus({ preventScroll: true });
  }

  function showHeld() {
    if (held) replace(held);
    held = null;
    byId("follow").hidden = true;
    showTimes();
  }

  function update(page) {
    const regions = all("[data-live]", page);
    if (regions.map((region) => region.id).join() !== [...served.keys()].join()) return location.reload();
    const top = () => byId("log")?.getBoundingClientRect().top;
    const before = top();
    for (const region of regions) {
      if (served.get(region.id) === region.outerHTML) continue;
      served.set(region.id, region.outerHTML);
      const old = byId(region.id);
      if ("follow" in region.dataset) {
        held = region;
        isAtEnd(old) && !isSelected(old) ? showHeld() : (byId("follow").hidden = false);
      } else replace(region);
    }
    // What grows above a log must not push it away from its reader.
    if ((scrollY > 0 || held) && before < innerHeight) scrollBy(0, top() - before);
    document.body.dataset.pulse = page.body.dataset.pulse;
    showTimes();
    filter();
  }

  async function load(part) {
    try {
      const response = document.hidden && part.dataset.loaded ? null : await fetch(part.dataset.load);
      if (response?.ok && !response.redirected) {
        part.replaceChildren(...new DOMParser().parseFromString(await response.text(), "text/html").body.childNodes);
        part.dataset.loaded = "yes";
        showTimes();
      } else if (response) part.textContent = "The engine could not ask.";
    } catch {
      part.textContent = "The engine does not answer.";
    }
    setTimeout(load, 31000, part);
  }

  async function poll() {
    const began = performance.now();
    if (!document.hidden) {
      try {
        const response = await fetch(location.href, { headers: { "Puppi-Pulse": document.body.dataset.pulse } });
        if (response.redirected || response.status === 404) return location.reload();
        if (response.status === 200) update(new DOMParser().parseFromString(await response.text(), "text/html"));
        byId("offline").hidden = response.ok;
      } catch {
        byId("offline").hidden = false;
      }
    }
    // A page that is slow to make is asked for less often, so that watching does not slow a run.
    setTimeout(poll, Math.max(1000, 4 * (performance.now() - began)));
  }

  document.addEventListener("click", ({ target }) => {
    const chip = target.closest("[data-only]");
    if (chip) {
      only = only === chip.dataset.only ? null : chip.dataset.only;
      search();
      byId("search").focus();
    }
    if (target.id === "follow") {
      showHeld();
      byId("log").scrollIntoView({ block: "nearest" });
    }
    for (const menu of all(".menu[open]")) menu.open = menu.contains(target);
  });
  document.addEventListener("input", ({ target }) => {
    if (target.id === "search") search();
    if ("submit" in target.dataset) target.form.requestSubmit();
    // The plan on the page is no longer that of the fields, so it cannot be started.
    if (target.closest("[data-planning]") && byId("plan")) {
      byId("plan").classList.add("outdated");
      for (const button of all("#plan button")) button.disabled = true;
    }
  });
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.dataset.ask && !confirm(form.dataset.ask)) event.preventDefault();
    else if (form.method === "post") setTimeout(() => all("button", form).forEach((button) => (button.disabled = true)));
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && byId("search") && !event.target.closest("input, select")) {
      event.preventDefault();
      byId("search").focus();
    } else if (event.key === "Enter" && event.target.id === "search" && found?.length) {
      event.preventDefault();
      found[turn++ % found.length].querySelector("a").focus({ preventScroll: Boolean(byId("graph")) });
    }
  });
  document.addEventListener("scroll", ({ target }) => held && target.id === held.id && isAtEnd(target) && showHeld(), true);
  document.addEventListener("looked", ({ detail }) => remember({ view: detail }));
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

  if (byId("search")) byId("search").value = history.state?.search ?? "";
  // Once the graph's script is listening.
  document.addEventListener("DOMContentLoaded", filter);
  showTimes();
  all("[data-load]").forEach(load);
  for (const region of all("[data-follow]")) region.scrollTop = region.scrollHeight;
  if (document.body.dataset.pulse) setTimeout(poll, 700);
})();
