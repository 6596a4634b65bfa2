// Fetches the page again now and then, and swaps it in without losing the reader's place.
const LEAST_WAIT_MS = 3000;
// A large store makes a page slow, and the proxy that renders it has steps to serve.
const WAIT_FOR_EACH_MS_SPENT = 20;
let latest = "";

function isInUse() {
  const isEdited = (input) => input.value !== input.defaultValue;
  return (
    document.activeElement.matches("input, select") ||
    [...document.querySelectorAll("input")].some(isEdited) ||
    !getSelection().isCollapsed
  );
}

function folds() {
  const seen = new Map();
  return [...document.querySelectorAll("details")].map((fold) => {
    const name = fold.querySelector("summary").textContent.replace(/[\d,]+/g, "");
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${name} ${seen.get(name)}`, fold];
  });
}

function swap(text) {
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  const wasOpen = new Map(folds().map(([name, fold]) => [name, fold.open]));
  document.querySelector("main").replaceWith(fresh);
  for (const [name, fold] of folds()) fold.open = wasOpen.get(name) ?? fold.open;
}

async function refresh() {
  const began = performance.now();
  if (!document.hidden) {
    try {
      const response = await fetch(location.origin + location.pathname + location.search);
      const text = await response.text();
      if (!response.ok && response.status !== 404) throw new Error(text);
      if (text !== latest && !isInUse()) swap((latest = text));
      document.body.classList.remove("unreachable");
    } catch {
      document.body.classList.add("unreachable");
    }
  }
  const spent = performance.now() - began;
  setTimeout(refresh, Math.min(60_000, Math.max(LEAST_WAIT_MS, WAIT_FOR_EACH_MS_SPENT * spent)));
}

setTimeout(refresh, LEAST_WAIT_MS);
