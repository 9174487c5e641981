// Shows the page in a notebook, and works the controls that need Python, which decides what is selected and shown.
function connect(model, viewer, $) {
  let request;
  const send = (viewer.send = (message) => model.send((request = message)));
  const follow = (trait, show) => (model.on(`change:${trait}`, () => show(model.get(trait))), show(model.get(trait)));
  const showGene = (name) => name && send({ action: "color", name, only_genes: true });
  const geneButton = ([name, title]) => Object.assign(document.createElement("button"), { textContent: name, title, onclick: () => showGene(name) });
  follow("colorings", viewer.show);
  follow("selected", ({ bits }, bytes = atob(bits)) => viewer.select((cell) => (bytes.charCodeAt(cell >> 3) << (cell & 7)) & 128));
  follow("panel", ({ columns, color, summary, genes, notice, asks }) => {
    $("color").replaceChildren(...[...new Set([...columns, color])].map((name) => new Option(name ?? "density", name ?? "")));
    [$("color").value, $("summary").innerText, $("notice").textContent, $("replace").hidden] = [color ?? "", summary, notice, !asks];
    $("genes").replaceChildren(...genes.map(geneButton));
  });
  $("color").onchange = () => send({ action: "color", name: $("color").value || null });
  $("gene").onchange = () => showGene($("gene").value.trim());
  $("rank").onclick = () => send({ action: "rank" });
  $("give").onclick = () => send({ action: "name", name: $("name").value.trim(), column: $("column").value.trim() });
  $("name").onkeydown = (event) => event.key === "Enter" && !event.isComposing && $("give").click();
  $("store").onclick = () => send({ action: "store", name: $("name").value.trim() });
  $("replace").onclick = () => send({ ...request, replace: true });
}

function render({ model, el }) {
  const frame = Object.assign(document.createElement("iframe"), { srcdoc: model.get("page"), title: "Map of cells" });
  frame.style = "width: 100%; height: 720px; box-sizing: border-box; border: 1px solid #8886";
  frame.onload = async () => connect(model, await frame.contentWindow.viewer, (id) => frame.contentDocument.getElementById(id));
  el.append(frame);
  // Notebooks have no common signal for their theme, but the text in a dark one is light.
  const timer = setInterval(() => {
    const [, green] = getComputedStyle(el).color.match(/[\d.]+/g) ?? [];
    frame.contentDocument?.documentElement?.style.setProperty("color-scheme", green > 127 ? "dark" : "light");
  }, 200);
  return () => clearInterval(timer);
}
export default { render };
