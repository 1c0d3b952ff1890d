// Keeps the parts of a page that are marked `data-live` current. The pages work without it.
const REST_MS = 1500;

async function refresh() {
  const isLive = document.querySelector("main [data-live], main [data-reload]") !== null;
  // Any page has the stop button, and this one costs little.
  const response = await fetch(isLive ? location.href : "/plans");
  if (response.ok && document.querySelector("[data-reload]")) {
    location.reload();
  }
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live], [data-reload]")) {
    const next = fresh.getElementById(part.id);
    if (next && next.innerHTML !== part.innerHTML && !isInUse(part)) {
      const place = focusable(part).findIndex((it) => it === document.activeElement);
      part.replaceWith(next);
      focusable(next)[place]?.focus({ preventScroll: true });
    }
  }
}

/** @param {Element} part */
function focusable(part) {
  return [...part.querySelectorAll("a, button, summary, [tabindex]")].filter((it) => it instanceof HTMLElement);
}

/**
 * Whether replacing it would lose something typed, a click, or a selection.
 * @param {Element} part
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && part.contains(selection.anchorNode);
  return isSelected || part.querySelector("input:focus, :active") !== null;
}

async function keepLive() {
  const answered = document.hidden || (await refresh().then(() => true, () => false));
  document.getElementById("offline")?.toggleAttribute("hidden", answered);
  setTimeout(keepLive, REST_MS);
}

if (document.getElementById("pulse")) {
  setTimeout(keepLive, REST_MS);
}

// An address that is worth sharing has no empty filters.
for (const form of document.querySelectorAll("form")) {
  form.addEventListener("formdata", ({ formData }) => {
    [...formData].filter(([, value]) => value === "").forEach(([name]) => formData.delete(name));
  });
}
