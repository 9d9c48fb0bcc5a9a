const part = (id, from = document) => from.getElementById(id);
const inUse = () => !getSelection().isCollapsed || document.querySelector("#live :focus-visible, #live :active") !== null;
let waiting = false;

async function refresh() {
  if (document.hidden || waiting) return;
  waiting = true;
  const next = await fetch(location.search || "?", { signal: AbortSignal.timeout(5000) })
    .then((response) => response.text())
    .then((html) => new DOMParser().parseFromString(html, "text/html"))
    .catch(() => null);
  waiting = false;
  const answered = next !== null && part("live", next) !== null;
  part("offline").hidden = answered;
  part("banner").hidden = !answered;
  part("paused").hidden = !answered || !inUse();
  if (!answered) return;
  if (part("banner").innerHTML !== part("banner", next).innerHTML) part("banner").replaceWith(part("banner", next));
  if (!inUse()) part("live").replaceWith(part("live", next));
}

setInterval(refresh, 2500);
document.addEventListener("visibilitychange", refresh);
