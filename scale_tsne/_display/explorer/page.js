// Joins the page's controls to the canvas. Users' text is only ever set as text, but for the key, which Python escaped.
const $ = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");

async function unpack(text) {
  const packed = await fetch(`data:;base64,${text}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip")));
}

async function unpackArray({ type, bytes }) {
  const unpacked = await unpack(bytes);
  return new window[type](await unpacked.arrayBuffer());
}

async function unpackColoring(coloring) {
  const palettes = { light: await unpackArray(coloring.palettes.light), dark: await unpackArray(coloring.palettes.dark) };
  return { ...coloring, codes: await unpackArray(coloring.codes), palettes };
}

// Unpacking takes a while, and a small message must not be overwritten by a large one that came before it.
function unpackingLatest(unpackNews, use) {
  let latest;
  return async (news) => {
    latest = news;
    const unpacked = await unpackNews(news);
    if (news === latest) use(unpacked);
  };
}

function showTip(name, cell, colorings, event) {
  const facts = new Map(colorings.filter((each) => each.labels.length).map((each) => [each.title, each]));
  const lines = [...facts.values()].map((each) => `${each.title}: ${each.labels[each.codes[cell]]}`);
  const tip = $("tip");
  tip.innerText = [name, ...lines].join("\n");
  tip.style.left = `${Math.min(event.x + 14, innerWidth - tip.offsetWidth)}px`;
  tip.style.top = `${Math.min(event.y + 14, innerHeight - tip.offsetHeight)}px`;
}

function showKey(coloring, theme) {
  $("title").textContent = coloring.title;
  $("key").innerHTML = coloring.keys[theme];
  $("key").classList.toggle("categories", Boolean(coloring.categories));
  const longest = [...$("key").querySelectorAll("button")].reduce((most, entry) => Math.max(most, entry.textContent.length), 0);
  $("key").style.setProperty("--letters", longest);
}

// A page without Python behind it counts the selection itself.
function summarise(selected, coloring) {
  const counts = coloring.labels.map((label) => ({ label, count: 0 }));
  if (coloring.categories) for (const cell of selected) counts[coloring.codes[cell]].count++;
  const largest = counts.filter(({ count }) => count).sort((a, b) => b.count - a.count).slice(0, 8);
  const parts = largest.map(({ label, count }) => `${label} (${counted(count)})`);
  $("summary").innerText = `${counted(selected.length)} cells selected\n${parts.join(" · ")}`;
  $("download").disabled = $("copy").disabled = !selected.length;
  $("notice").textContent = "";
}

// No page can tell whether its download was blocked.
function download(text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: "selected_cells.txt" }).click();
  $("notice").textContent = "Look for selected_cells.txt. JupyterLab blocks downloads: there, press Copy names.";
}

// navigator.clipboard is missing where Jupyter is reached without HTTPS.
function copy(text, count) {
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  const failure = "The browser allows no copying here. Save this page, and open it on its own.";
  $("notice").textContent = isCopied ? `Copied the names of ${counted(count)} cells.` : failure;
}

window.viewer = (async () => {
  const data = JSON.parse($("data").textContent);
  const names = await (await unpack(data.names)).json();
  const cells = await Promise.all(data.cells.map(unpackArray));
  const unpackAll = (colorings) => Promise.all(colorings.map(unpackColoring));
  let inTip = await unpackAll(data.colorings);
  let shown = null; // in a notebook, until Python sends it
  let theme = "light";
  let selected = [];
  let picked = new Uint8Array(names.length);

  const map = cellCanvas($("map"), ...cells, {
    lassoing: () => $("lasso").checked,
    lasso: (inside, corners, event) => viewer.select(inside, { lasso: corners, add: event.shiftKey }),
    click(cell, event) {
      if (cell >= 0 && shown?.categories) selectCategory(shown.categories[shown.codes[cell]], event);
    },
    hover(cell, event) {
      $("tip").hidden = cell === undefined;
      if (cell !== undefined) showTip(names[cell], cell, [...inTip, shown], event);
    },
  });

  function paint() {
    if (!shown) return;
    const { codes, categories } = shown;
    const palette = shown.palettes[theme];
    // Cells that are not selected are see-through, to suit any theme. Amounts keep their hue there, to be compared.
    const faded = (color) => (categories ? 0x48808080 : color & 0x58ffffff);
    map.show((cell) => (picked[cell] || !selected.length ? palette[codes[cell]] : faded(palette[codes[cell]])), picked);
    if (!data.framed) summarise(selected, shown);
  }

  function show(coloring) {
    shown = coloring;
    showKey(shown, theme);
    paint();
  }

  function selectCategory(category, event) {
    viewer.select((cell) => shown.categories[shown.codes[cell]] === category, { category, add: event.shiftKey });
  }

  const viewer = {
    send() {},
    show: unpackingLatest(unpackColoring, show),
    setTip: unpackingLatest(unpackAll, (colorings) => (inTip = colorings)),
    setTheme(name) {
      document.documentElement.style.colorScheme = name;
      if (name === theme) return;
      theme = name;
      if (shown) show(shown);
    },
    select(test, gesture) {
      picked = picked.map((was, cell) => Boolean((was && gesture?.add) || test(cell)));
      selected = [];
      picked.forEach((is, cell) => is && selected.push(cell));
      paint();
      if (gesture) viewer.send({ action: "select", serial: shown?.serial ?? 0, ...gesture });
    },
  };

  $("closer").onclick = () => map.zoomBy(1.6);
  $("farther").onclick = () => map.zoomBy(1 / 1.6);
  $("reset").onclick = map.reset;
  $("clear").onclick = () => viewer.select(() => false, {});
  addEventListener("keyup", (event) => {
    if (event.key === "Escape" && event.target.type !== "search") $("clear").click();
  });
  $("key").onclick = (event) => {
    const entry = event.target.closest("button");
    if (entry) selectCategory(Number(entry.dataset.code), event);
  };
  if (!data.framed) {
    const selectedNames = () => selected.map((cell) => `${names[cell]}\n`).sort().join("");
    $("download").onclick = () => download(selectedNames());
    $("copy").onclick = () => copy(selectedNames(), selected.length);
    $("color").onchange = () => show(inTip[$("color").selectedIndex]);
    const darkness = matchMedia("(prefers-color-scheme: dark)");
    darkness.onchange = () => viewer.setTheme(darkness.matches ? "dark" : "light");
    darkness.onchange();
    $("color").onchange();
  }
  return viewer;
})();
