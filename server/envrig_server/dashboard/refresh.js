// Fetches the page again now and then, and swaps it in without losing the reader's place.
const LEAST_WAIT_MS = 3000;
// A large store makes a page slow, and the proxy that renders it has steps to serve.
const WAIT_FOR_EACH_MS_SPENT = 20;
let latest = "";

// Elements by a name that they will still have in the next version of the page.
function named(selector) {
  const seen = new Map();
  return [...document.querySelectorAll(selector)].map((each) => {
    const name = each.getAttribute("href") ?? each.textContent.replace(/[\d,]+/g, "");
    seen.set(name, (seen.get(name) ?? 0) + 1);
    return [`${name} ${seen.get(name)}`, each];
  });
}

// The form is never taken out, so it keeps its choices, its caret and any open menu.
function replaceContent(main, fresh) {
  const [form, twin] = [main, fresh].map((each) => each.querySelector(":scope > form"));
  const parts = [...fresh.childNodes];
  if (!form || !twin) return main.replaceChildren(...parts);
  for (const part of [...main.childNodes]) if (part !== form) part.remove();
  form.before(...parts.slice(0, parts.indexOf(twin)));
  form.after(...parts.slice(parts.indexOf(twin) + 1));
}

function swap(text) {
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  const wasOpen = new Map(named("summary").map(([name, each]) => [name, each.parentNode.open]));
  const stops = named("a, summary");
  const focused = stops.findIndex(([, each]) => each === document.activeElement);
  replaceContent(document.querySelector("main"), fresh);
  for (const [name, { parentNode: fold }] of named("summary")) {
    fold.open = wasOpen.get(name) ?? fold.open;
  }
  if (focused < 0) return;
  // A link that has left the page hands the focus to whatever has its place.
  const now = named("a, summary");
  const same = now.find(([name]) => name === stops[focused][0]) ?? now[focused] ?? now.at(-1);
  same?.[1].focus({ preventScroll: true });
}

async function refresh() {
  const began = performance.now();
  if (!document.hidden) {
    try {
      const response = await fetch(location.origin + location.pathname + location.search);
      const text = await response.text();
      if (!response.ok && response.status !== 404) throw new Error(text);
      if (text !== latest && getSelection().isCollapsed) swap((latest = text));
      document.body.classList.remove("unreachable");
    } catch {
      document.body.classList.add("unreachable");
    }
  }
  const spent = performance.now() - began;
  setTimeout(refresh, Math.min(60_000, Math.max(LEAST_WAIT_MS, WAIT_FOR_EACH_MS_SPENT * spent)));
}

setTimeout(refresh, LEAST_WAIT_MS);
