// Joins the page's controls to the canvas. Users' text is only ever set as text, but for the
// legend, which Python escaped.
const ZOOM_STEP = 1.6;
const TOOLTIP_GAP = 14; // pixels from the pointer
const SUMMARY_CATEGORIES = 8;
// Cells that are not selected are see-through, to suit any theme. The top byte is the opacity.
const FADED_GREY = 0x48808080;
const FADING_MASK = 0x58ffffff; // amounts keep their hue, to be compared

const $ = (id) => document.getElementById(id);
const withCommas = (number) => number.toLocaleString("en");

async function unpack(text) {
  const packed = await fetch(`data:;base64,${text}`);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip")));
}

async function unpackJson(text) {
  const unpacked = await unpack(text);
  return unpacked.json();
}

async function unpackArray({ type, bytes }) {
  const unpacked = await unpack(bytes);
  return new window[type](await unpacked.arrayBuffer());
}

async function unpackColoring(coloring) {
  const light = await unpackArray(coloring.palettes.light);
  const dark = await unpackArray(coloring.palettes.dark);
  const codes = await unpackArray(coloring.codes);
  return { ...coloring, codes, palettes: { light, dark } };
}

function unpackColorings(colorings) {
  return Promise.all(colorings.map(unpackColoring));
}

// Unpacking takes a while, and a small message must not be overwritten by a large one that came
// before it.
function unpackingLatest(unpackMessage, use) {
  let latest;
  return async (message) => {
    latest = message;
    const unpacked = await unpackMessage(message);
    if (message === latest) use(unpacked);
  };
}

function showTooltip(name, cell, colorings, event) {
  const lines = new Map(); // by title, since the colouring on show may be there twice
  for (const { title, labels, codes } of colorings) {
    if (labels.length) lines.set(title, `${title}: ${labels[codes[cell]]}`);
  }
  const tip = $("tip");
  tip.hidden = false;
  tip.innerText = [name, ...lines.values()].join("\n");
  tip.style.left = `${Math.min(event.x + TOOLTIP_GAP, innerWidth - tip.offsetWidth)}px`;
  tip.style.top = `${Math.min(event.y + TOOLTIP_GAP, innerHeight - tip.offsetHeight)}px`;
}

function showLegend(coloring, theme) {
  const legend = $("key");
  $("title").textContent = coloring.title;
  legend.innerHTML = coloring.legends[theme];
  legend.classList.toggle("categories", Boolean(coloring.categories));
  const lengths = [...legend.querySelectorAll("button")].map((entry) => entry.textContent.length);
  legend.style.setProperty("--letters", Math.max(0, ...lengths));
}

// A page without Python behind it counts the selection itself.
function summarise(selected, coloring) {
  const counts = coloring.labels.map((label) => ({ label, count: 0 }));
  if (coloring.categories) {
    for (const cell of selected) counts[coloring.codes[cell]].count++;
  }
  const parts = counts
    .filter(({ count }) => count > 0)
    .sort((a, b) => b.count - a.count)
    .slice(0, SUMMARY_CATEGORIES)
    .map(({ label, count }) => `${label} (${withCommas(count)})`);
  $("summary").innerText = `${withCommas(selected.length)} cells selected\n${parts.join(" · ")}`;
  $("download").disabled = selected.length === 0;
  $("copy").disabled = selected.length === 0;
  $("notice").textContent = "";
}

function download(text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text]));
  link.download = "selected_cells.txt";
  link.click();
  // No page can tell whether its download was blocked.
  $("notice").textContent =
    "Look for selected_cells.txt. JupyterLab blocks downloads: there, press Copy names.";
}

// navigator.clipboard is missing where Jupyter is reached without HTTPS.
function copy(text, count) {
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  $("notice").textContent = isCopied
    ? `Copied the names of ${withCommas(count)} cells.`
    : "The browser allows no copying here. Save this page, and open it on its own.";
}

// What is shown and selected. In a notebook, frame.js calls it and gives it a `send`.
function makeViewer(map, names, tooltipColorings, isFramed) {
  let shown = null; // in a notebook, until Python sends it
  let theme = "light";
  let selected = []; // the cells' numbers
  let isSelected = new Uint8Array(names.length);

  function paint() {
    if (!shown) return;
    const { codes, categories } = shown;
    const palette = shown.palettes[theme];
    function colorOf(cell) {
      const color = palette[codes[cell]];
      if (isSelected[cell] || selected.length === 0) return color;
      return categories ? FADED_GREY : color & FADING_MASK;
    }
    map.show(colorOf, isSelected);
    if (!isFramed) summarise(selected, shown);
  }

  function showUnpacked(coloring) {
    shown = coloring;
    showLegend(shown, theme);
    paint();
  }

  const categoryOf = (cell) => shown.categories[shown.codes[cell]];

  const viewer = {
    send() {},
    showUnpacked,
    show: unpackingLatest(unpackColoring, showUnpacked),
    setTooltip: unpackingLatest(unpackColorings, (colorings) => {
      tooltipColorings = colorings;
    }),
    setTheme(name) {
      document.documentElement.style.colorScheme = name;
      if (name === theme) return;
      theme = name;
      if (shown) showUnpacked(shown);
    },
    hover(cell, event) {
      showTooltip(names[cell], cell, [...tooltipColorings, shown], event);
    },
    // A gesture is passed on to Python. What Python itself selects comes without one.
    select(isChosen, gesture) {
      const keepsOld = Boolean(gesture?.add);
      isSelected = isSelected.map((was, cell) => Boolean((keepsOld && was) || isChosen(cell)));
      selected = [];
      for (let cell = 0; cell < isSelected.length; cell++) {
        if (isSelected[cell]) selected.push(cell);
      }
      paint();
      if (gesture) viewer.send({ action: "select", serial: shown?.serial ?? 0, ...gesture });
    },
    selectCategory(category, add) {
      viewer.select((cell) => categoryOf(cell) === category, { category, add });
    },
    selectCategoryOf(cell, add) {
      if (shown?.categories) viewer.selectCategory(categoryOf(cell), add);
    },
    selectedNames: () => selected.map((cell) => names[cell]),
  };
  return viewer;
}

function connectMapControls(viewer, map) {
  followPointer(map, {
    isLassoing: () => $("lasso").checked,
    lasso(isInside, corners, event) {
      viewer.select(isInside, { lasso: corners, add: event.shiftKey });
    },
    click: (cell, event) => viewer.selectCategoryOf(cell, event.shiftKey),
    hover: viewer.hover,
    leave() {
      $("tip").hidden = true;
    },
  });
  $("closer").onclick = () => map.zoomBy(ZOOM_STEP);
  $("farther").onclick = () => map.zoomBy(1 / ZOOM_STEP);
  $("reset").onclick = () => map.resetView();
  $("clear").onclick = () => viewer.select(() => false, {});
  addEventListener("keyup", (event) => {
    if (event.key === "Escape" && event.target.type !== "search") $("clear").click();
  });
  $("key").onclick = (event) => {
    const entry = event.target.closest("button");
    if (entry) viewer.selectCategory(Number(entry.dataset.code), event.shiftKey);
  };
}

// The controls of a saved page, which has no Python behind it.
function connectOfflineControls(viewer, colorings) {
  function asSortedLines(names) {
    const lines = names.map((name) => `${name}\n`);
    return lines.sort().join("");
  }
  $("download").onclick = () => download(asSortedLines(viewer.selectedNames()));
  $("copy").onclick = () => {
    const names = viewer.selectedNames();
    copy(asSortedLines(names), names.length);
  };

  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const followTheme = () => viewer.setTheme(prefersDark.matches ? "dark" : "light");
  prefersDark.onchange = followTheme;
  followTheme();

  const showChosen = () => viewer.showUnpacked(colorings[$("color").selectedIndex]);
  $("color").onchange = showChosen;
  showChosen();
}

async function startViewer() {
  const data = JSON.parse($("data").textContent);
  const names = await unpackJson(data.names);
  const [x, y, leastSize] = await Promise.all(data.cells.map(unpackArray));
  const colorings = await unpackColorings(data.colorings);

  const map = new CellCanvas($("map"), { x, y, leastSize });
  const viewer = makeViewer(map, names, colorings, data.framed);
  connectMapControls(viewer, map);
  if (!data.framed) connectOfflineControls(viewer, colorings);
  return viewer;
}

window.viewer = startViewer(); // a promise, which frame.js awaits
