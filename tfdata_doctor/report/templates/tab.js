// The TensorBoard tab: a list of runs, above the chosen run's report.
const STYLE = `
  html { --bar: #fff; --page: #f7f7f5; --line: #e2e2de; --ink: #1b1d21; --quiet: #5d6169; color-scheme: light; }
  html.dark { --bar: #1b1d21; --page: #121316; --line: #2f3238; --ink: #ebecef; --quiet: #a3a8b2; color-scheme: dark; }
  html, body { height: 100%; margin: 0; }
  body { display: flex; flex-direction: column; background: var(--page); color: var(--ink);
    font: 14px/1.5 -apple-system, BlinkMacSystemFont, "Segoe UI", Roboto, Helvetica, Arial, sans-serif; }
  header { display: flex; flex-wrap: wrap; gap: 8px 12px; align-items: center; background: var(--bar);
    padding: 10px max(14px, 50% - 452px); border-bottom: 1px solid var(--line); }
  label { font-weight: 600; }
  select, button { max-width: 100%; height: 32px; padding: 0 10px; font: inherit; color: inherit;
    background: var(--bar); border: 1px solid var(--line); border-radius: 6px; }
  a { margin-left: auto; color: inherit; }
  [role=status] { color: var(--quiet); }
  iframe { flex: 1; border: 0; }
`;

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// TensorBoard's theme need not be the system's, which the report follows by itself.
function followTheme(frame) {
  const host = window.parent.document.body;
  let darkRule;
  function apply() {
    const dark = document.documentElement.classList.toggle("dark", host.classList.contains("dark-mode"));
    if (!darkRule) return;
    darkRule.media.mediaText = dark ? "screen" : "not all";
    frame.contentDocument.documentElement.style.colorScheme = dark ? "dark" : "light";
  }
  frame.addEventListener("load", () => {
    const rules = [...(frame.contentDocument?.styleSheets[0]?.cssRules ?? [])];
    darkRule = rules.find((rule) => rule.media?.mediaText.includes("prefers-color-scheme"));
    apply();
  });
  new MutationObserver(apply).observe(host, { attributeFilter: ["class"] });
  apply();
}

export async function render() {
  add(document.head, "style", { textContent: STYLE });
  const bar = add(document.body, "header");
  add(bar, "label", { textContent: "Run", htmlFor: "run" });
  const picker = add(bar, "select", { id: "run" });
  const refresh = add(bar, "button", { textContent: "Refresh" });
  const status = add(bar, "span", { role: "status" });
  const download = add(bar, "a", { textContent: "Download", download: "tfdata-doctor-report.html", hidden: true });
  const frame = add(document.body, "iframe", { title: "Report" });
  followTheme(frame);
  let notes = "";

  function show() {
    status.textContent = "Diagnosing…";
    download.hidden = true;
    frame.onload = () => {
      status.textContent = notes;
      download.hidden = false;
    };
    frame.src = download.href = `report?${new URLSearchParams({ run: picker.value })}`;
  }

  async function list() {
    try {
      const listing = await (await fetch("runs")).json();
      const chosen = picker.value;
      picker.replaceChildren(...listing.runs.map((run) => new Option(run, run, false, run === chosen)));
      picker.disabled = frame.hidden = download.hidden = !listing.runs.length;
      status.textContent = notes = listing.notes.join(" ");
      if (listing.runs.length) show();
    } catch {
      status.textContent = "TensorBoard did not answer. Check that it is running, and refresh.";
    }
  }

  picker.onchange = show;
  refresh.onclick = list;
  await list();
}
