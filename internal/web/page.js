"use strict";
const pollMs = 2000, patienceMs = 25000;

// Changing only what differs keeps the focus, the selection and what is being typed.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName) return shown.replaceWith(fresh);
  if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.nodeValue = fresh.nodeValue);
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const old = [...shown.childNodes], wanted = [...fresh.childNodes];
  wanted.forEach((node, i) => (old[i] ? patch(old[i], node) : shown.append(node)));
  old.slice(wanted.length).forEach((node) => node.remove());
}

async function poll() {
  let response;
  try {
    // fetch refuses an address that holds a password, as the page's own may.
    response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(patienceMs) });
    if (!response.ok) throw new Error(await response.text());
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    patch(document.body, fresh.body);
    document.title = fresh.title;
  } catch (error) {
    document.body.classList.add("stale");
    document.getElementById("silence").textContent = response ? error.message : "The server does not answer.";
    document.title = "Out of date · tabletd";
  }
  if (response?.status !== 401) setTimeout(poll, pollMs);
}
setTimeout(poll, pollMs);

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  // There is no clipboard on a page that came over the network without TLS.
  const copied = await navigator.clipboard?.writeText(command.textContent).then(() => true, () => false);
  target.textContent = copied ? "Copied" : "Selected";
});
