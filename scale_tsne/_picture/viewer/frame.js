// Shows the page in a notebook. Python chooses the colouring, and decides which cells are selected.
function render({ model, el }) {
  const frame = Object.assign(document.createElement("iframe"), { srcdoc: model.get("page"), title: "Map of cells" });
  frame.style = "width: 100%; height: 560px; box-sizing: border-box; border: 1px solid #8886";
  frame.onload = async () => {
    const viewer = await frame.contentWindow.viewer;
    const recolor = () => model.get("coloring").title && viewer.show(model.get("coloring"));
    const select = (bits = atob(model.get("selected").bits)) => viewer.select((cell) => (bits.charCodeAt(cell >> 3) << (cell & 7)) & 128);
    viewer.onselect = (gesture) => model.send(gesture);
    model.on("change:coloring", recolor);
    model.on("change:selected", () => select());
    recolor(), select();
  };
  el.append(frame);
}
export default { render };
