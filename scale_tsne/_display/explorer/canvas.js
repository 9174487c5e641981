// Paints the cells pixel by pixel, which needs no graphics card, and turns the pointer into calls of `on`.
function cellCanvas(canvas, x, y, leastSize, on) {
  const pen = canvas.getContext("2d"), n = x.length, extent = [x, y].map((axis) => axis.reduce((a, b) => Math.max(a, b), 1));
  let centre = extent.map((side) => side / 2), zoom = 1, scale, colorOf, picked, owners, image, due, path;
  const column = (cell) => Math.floor(canvas.width / 2 + (x[cell] - centre[0]) * scale);
  const row = (cell) => Math.floor(canvas.height / 2 - (y[cell] - centre[1]) * scale);
  const toMap = ([i, j]) => [centre[0] + (i - canvas.width / 2) / scale, centre[1] - (j - canvas.height / 2) / scale];
  const pixelOf = (event) => [event.offsetX, event.offsetY].map((at) => at * devicePixelRatio);
  const disc = (diameter) => {
    const radius = (diameter * devicePixelRatio) / 2, reach = Math.floor(radius), offsets = [];
    for (let j = -reach; j <= reach; j++) for (let i = -reach; i <= reach; i++) if (Math.hypot(i, j) <= radius) offsets.push(j * canvas.width + i);
    return offsets;
  };

  // A pixel belongs to the cell of the highest rank that covers it. Both its colour and the hover come from there.
  function paint() {
    if (!colorOf) return void (due = null);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio) || 1);
    [due, canvas.width, canvas.height, scale] = [null, width, height, 0.92 * zoom * Math.min(width / extent[0], height / extent[1])];
    const centres = new Int32Array(width * height).fill(-1), rim = 5 * devicePixelRatio;
    let inSight = 0;
    for (let cell = 0; cell < n; cell++) {
      const i = column(cell), j = row(cell);
      if (i < rim || j < rim || i >= width - rim || j >= height - rim) continue;
      centres[j * width + i] = Math.max(centres[j * width + i], cell + n * picked[cell]);
      inSight++;
    }
    const dots = Array.from({ length: 10 }, (_, least) => disc(Math.max(least, Math.min(450 / Math.sqrt(inSight), 9))));
    owners = centres.slice();
    centres.forEach((rank, spot) => {
      if (rank >= 0) for (const offset of dots[leastSize[rank % n]]) if (rank > owners[spot + offset]) owners[spot + offset] = rank;
    });
    image = pen.createImageData(width, height);
    const pixels = new Uint32Array(image.data.buffer);
    owners.forEach((rank, spot) => rank >= 0 && (pixels[spot] = colorOf(rank % n)));
    pen.putImageData(image, 0, 0);
  }
  const repaint = () => (due ??= requestAnimationFrame(paint));
  const cellAt = ([i, j]) => {
    const spot = Math.floor(j) * canvas.width + Math.floor(i);
    return [0, ...disc(5)].map((offset) => owners?.[spot + offset] % n).find((cell) => cell >= 0);
  };
  const zoomBy = (factor, fixed = centre) => {
    const step = Math.min(Math.max(zoom * factor, 0.5), 2000) / zoom;
    [zoom, scale] = [zoom * step, scale * step]; // the next turn of the wheel may come before the next painting
    centre = centre.map((at, axis) => fixed[axis] + (at - fixed[axis]) / step);
    repaint();
  };
  const outline = () => new Path2D(`M${path.join("L")}Z`);
  // The browser fills the outline, which is far quicker than testing every cell against every side.
  function closeLasso(event) {
    const { width, height } = canvas, stencil = new OffscreenCanvas(width, height).getContext("2d");
    stencil.fill(outline(), "evenodd");
    const { data } = stencil.getImageData(0, 0, width, height);
    const inside = (cell, i = column(cell)) => i >= 0 && i < width && data[4 * (row(cell) * width + i) + 3] > 127;
    on.lasso(inside, path.map(toMap), event);
  }

  canvas.onwheel = (event) => {
    event.preventDefault();
    on.hover();
    zoomBy(Math.exp(-event.deltaY / (event.deltaMode ? 15 : 500)), toMap(pixelOf(event)));
  };
  canvas.onpointerdown = (event) => event.button || (canvas.setPointerCapture(event.pointerId), (path = [pixelOf(event)]));
  canvas.onpointermove = (event) => {
    const [i, j] = pixelOf(event);
    on.hover(path ? undefined : cellAt([i, j]), event);
    if (!path) return;
    if (on.lassoing()) {
      path.push([Math.min(Math.max(i, 0), canvas.width), Math.min(Math.max(j, 0), canvas.height)]);
      pen.putImageData(image, 0, 0);
      Object.assign(pen, { strokeStyle: getComputedStyle(canvas).color, lineWidth: 1.5 * devicePixelRatio }).stroke(outline());
    } else {
      centre = [centre[0] - (i - path.at(-1)[0]) / scale, centre[1] + (j - path.at(-1)[1]) / scale];
      path.push([i, j]);
      repaint();
    }
  };
  canvas.onpointerup = (event) => {
    if (path?.every(([i, j]) => Math.hypot(i - path[0][0], j - path[0][1]) < 4)) on.click(cellAt(path[0]), event);
    else if (path && on.lassoing()) closeLasso(event);
  };
  canvas.onlostpointercapture = () => ((path = null), repaint());
  canvas.onpointerleave = () => on.hover();
  new ResizeObserver(repaint).observe(canvas);
  return {
    zoomBy,
    reset: () => (([centre, zoom] = [extent.map((side) => side / 2), 1]), repaint()),
    show: (...state) => (([colorOf, picked] = state), repaint()),
  };
}
