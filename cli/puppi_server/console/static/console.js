// What every page has: local times, live regions, search, and forms that ask first or submit themselves.
"use strict";
(() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const byId = (id) => document.getElementById(id);
  const two = (number) => String(number).padStart(2, "0");
  let only = null;

  function showTimes() {
    for (const time of all("time:not([title])")) {
      const at = new Date(time.dateTime);
      const clock = [at.getHours(), at.getMinutes(), at.getSeconds()].map(two).join(":");
      const day = `${at.getFullYear()}-${two(at.getMonth() + 1)}-${two(at.getDate())}`;
      time.title = time.textContent;
      time.textContent = time.classList.contains("clock") ? clock : `${day} ${clock}`;
    }
  }

  function filter() {
    if (!byId("search")) return;
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = all("[data-key]").filter((item) => {
      const { key, condition } = item.dataset;
      const fits = (!only || condition === only) && words.every((word) => key.toLowerCase().includes(word));
      item.classList.toggle("out", !fits);
      return fits;
    });
    for (const chip of all("[data-only]")) chip.setAttribute("aria-pressed", chip.dataset.only === only);
    const filtering = Boolean(only || words.length);
    byId("found").textContent = filtering ? `${found.length} found` : "";
    document.dispatchEvent(new CustomEvent("filtered", { detail: filtering ? found : null }));
  }

  // A region is replaced only when the server's HTML for it differs, so that selection and focus mostly survive.
  const served = new Map(all("[data-live]").map((region) => [region.id, region.outerHTML]));

  function update(page) {
    const regions = all("[data-live]", page);
    if (regions.map((region) => region.id).join() !== [...served.keys()].join()) return location.reload();
    for (const region of regions) {
      if (served.get(region.id) === region.outerHTML) continue;
      served.set(region.id, region.outerHTML);
      const old = byId(region.id);
      const { scrollTop } = old;
      const atEnd = scrollTop + old.clientHeight >= old.scrollHeight - 4;
      const chosen = all("input[type=radio]:checked", old).map((input) => `${input.name}=${input.value}`);
      old.replaceWith(region);
      region.scrollTop = atEnd && "follow" in region.dataset ? region.scrollHeight : scrollTop;
      for (const input of all("input[type=radio]", region)) input.checked ||= chosen.includes(`${input.name}=${input.value}`);
    }
    document.body.dataset.pulse = page.body.dataset.pulse;
    showTimes();
    filter();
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
      filter();
    }
    for (const menu of all(".menu[open]")) menu.open = menu.contains(target);
  });
  document.addEventListener("input", ({ target }) => {
    if (target.id === "search") filter();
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
    }
  });
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

  showTimes();
  for (const region of all("[data-follow]")) region.scrollTop = region.scrollHeight;
  if (document.body.dataset.pulse) setTimeout(poll, 700);
})();
