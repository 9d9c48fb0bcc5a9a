setInterval(async () => {
  const busy = () => document.hidden || !getSelection().isCollapsed || document.querySelector("#live :focus-visible, #live :active");
  if (busy()) return;
  const live = await fetch(location.search || "?", { signal: AbortSignal.timeout(10000) })
    .then((response) => response.text())
    .then((html) => new DOMParser().parseFromString(html, "text/html").getElementById("live"))
    .catch(() => null);
  document.getElementById("offline").hidden = live !== null;
  if (live && !busy()) document.getElementById("live").replaceWith(live);
}, 2500);
