// Paints the cells pixel by pixel, which needs no graphics card, and follows the pointer.
// Sizes here are in CSS pixels. The canvas has devicePixelRatio pixels for each of those.
const FILLED_SHARE = 0.92; // of the canvas, by the whole map
const LEAST_ZOOM = 0.5;
const MOST_ZOOM = 2000;
const LARGEST_DOT = 9;
const LONE_DOT = 450; // before that limit; n cells in sight get this over the root of n
const EMPTY_RIM = 5; // so that no dot wraps around to the other side
const HOVER_DIAMETER = 5;
const CLICK_SLACK = 4; // in the canvas's own pixels; a pointer that moves farther drags
const WHEEL_PIXELS = 500; // so much scrolling zooms by a factor of e
const WHEEL_LINES = 15;
const NO_CELL = -1;

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

// Which part of the map the canvas shows. A map's y runs up, and a canvas's rows run down.
class Camera {
  constructor(mapWidth, mapHeight) {
    this.mapWidth = mapWidth;
    this.mapHeight = mapHeight;
    this.reset();
    this.resize(1, 1);
  }

  reset() {
    this.x = this.mapWidth / 2;
    this.y = this.mapHeight / 2;
    this.zoom = 1;
  }

  resize(width, height) {
    this.width = width;
    this.height = height;
    const fittingScale = Math.min(width / this.mapWidth, height / this.mapHeight);
    this.scale = FILLED_SHARE * this.zoom * fittingScale;
  }

  columnOf(x) {
    return Math.floor(this.width / 2 + (x - this.x) * this.scale);
  }

  rowOf(y) {
    return Math.floor(this.height / 2 - (y - this.y) * this.scale);
  }

  toMap([column, row]) {
    const x = this.x + (column - this.width / 2) / this.scale;
    const y = this.y - (row - this.height / 2) / this.scale;
    return [x, y];
  }

  pan([fromColumn, fromRow], [toColumn, toRow]) {
    this.x -= (toColumn - fromColumn) / this.scale;
    this.y += (toRow - fromRow) / this.scale;
  }

  // The fixed point of the map stays where it is on the canvas.
  zoomBy(factor, [fixedX, fixedY] = [this.x, this.y]) {
    const step = clamp(this.zoom * factor, LEAST_ZOOM, MOST_ZOOM) / this.zoom;
    this.zoom *= step;
    this.scale *= step; // the next turn of the wheel may come before the next painting
    this.x = fixedX + (this.x - fixedX) / step;
    this.y = fixedY + (this.y - fixedY) / step;
  }
}

// The pixels of a disc, counted from its centre in a flattened picture of this width.
function discOffsets(diameter, width) {
  const radius = (diameter * devicePixelRatio) / 2;
  const reach = Math.floor(radius);
  const offsets = [];
  for (let row = -reach; row <= reach; row++) {
    for (let column = -reach; column <= reach; column++) {
      if (Math.hypot(column, row) <= radius) offsets.push(row * width + column);
    }
  }
  return offsets;
}

// For each pixel, the highest rank of the cells centred there. A cell's rank is its number, plus
// the number of cells if it is selected, which puts it on top.
function rankCentres({ x, y }, isSelected, camera) {
  const { width, height } = camera;
  const rim = EMPTY_RIM * devicePixelRatio;
  const centres = new Int32Array(width * height).fill(NO_CELL);
  let inSight = 0;
  for (let cell = 0; cell < x.length; cell++) {
    const column = camera.columnOf(x[cell]);
    const row = camera.rowOf(y[cell]);
    if (column < rim || row < rim || column >= width - rim || row >= height - rim) continue;
    const pixel = row * width + column;
    const rank = isSelected[cell] ? cell + x.length : cell;
    centres[pixel] = Math.max(centres[pixel], rank);
    inSight++;
  }
  return { centres, inSight };
}

// For each pixel, the highest rank of the cells whose dots cover it.
function rankPixels(cells, isSelected, camera) {
  const { centres, inSight } = rankCentres(cells, isSelected, camera);
  const usualSize = Math.min(LONE_DOT / Math.sqrt(inSight), LARGEST_DOT);
  const dotByLeastSize = [];
  for (let least = 0; least <= LARGEST_DOT; least++) {
    dotByLeastSize.push(discOffsets(Math.max(least, usualSize), camera.width));
  }

  const ranks = centres.slice();
  for (let pixel = 0; pixel < centres.length; pixel++) {
    const rank = centres[pixel];
    if (rank === NO_CELL) continue;
    const cell = rank % cells.x.length;
    for (const offset of dotByLeastSize[cells.leastSize[cell]]) {
      if (rank > ranks[pixel + offset]) ranks[pixel + offset] = rank;
    }
  }
  return ranks;
}

function outlineOf(path) {
  return new Path2D(`M${path.join("L")}Z`);
}

// `cells` holds the arrays x, y and leastSize.
class CellCanvas {
  constructor(canvas, cells) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
    this.cells = cells;
    const extentOf = (axis) => axis.reduce((most, value) => Math.max(most, value), 1);
    this.camera = new Camera(extentOf(cells.x), extentOf(cells.y));
    this.colorOf = null; // until there is something to show
    this.isSelected = null;
    this.ranks = []; // both a pixel's colour and the hover come from these
    this.image = null;
    this.isPaintingDue = false;
    new ResizeObserver(() => this.repaint()).observe(canvas);
  }

  show(colorOf, isSelected) {
    this.colorOf = colorOf;
    this.isSelected = isSelected;
    this.repaint();
  }

  zoomBy(factor, fixedPoint) {
    this.camera.zoomBy(factor, fixedPoint);
    this.repaint();
  }

  pan(fromPixel, toPixel) {
    this.camera.pan(fromPixel, toPixel);
    this.repaint();
  }

  resetView() {
    this.camera.reset();
    this.repaint();
  }

  // However often it is asked for, it happens once in a frame.
  repaint() {
    if (this.isPaintingDue) return;
    this.isPaintingDue = true;
    requestAnimationFrame(() => {
      this.isPaintingDue = false;
      if (this.colorOf) this.paint();
    });
  }

  paint() {
    const { canvas, cells, colorOf } = this;
    const width = Math.round(canvas.clientWidth * devicePixelRatio) || 1;
    const height = Math.round(canvas.clientHeight * devicePixelRatio) || 1;
    canvas.width = width;
    canvas.height = height;
    this.camera.resize(width, height);

    const ranks = rankPixels(cells, this.isSelected, this.camera);
    const image = this.context.createImageData(width, height);
    const colors = new Uint32Array(image.data.buffer);
    for (let pixel = 0; pixel < ranks.length; pixel++) {
      if (ranks[pixel] !== NO_CELL) colors[pixel] = colorOf(ranks[pixel] % cells.x.length);
    }
    this.context.putImageData(image, 0, 0);
    this.ranks = ranks;
    this.image = image;
  }

  // The cell that is seen at a pixel, or else one beside it, or else undefined.
  cellAt([column, row]) {
    const { width } = this.camera;
    const pixel = Math.floor(row) * width + Math.floor(column);
    for (const offset of [0, ...discOffsets(HOVER_DIAMETER, width)]) {
      const rank = this.ranks[pixel + offset] ?? NO_CELL;
      if (rank !== NO_CELL) return rank % this.cells.x.length;
    }
    return undefined;
  }

  drawLasso(path) {
    this.context.putImageData(this.image, 0, 0);
    this.context.strokeStyle = getComputedStyle(this.canvas).color;
    this.context.lineWidth = 1.5 * devicePixelRatio;
    this.context.stroke(outlineOf(path));
  }

  // Gives a test of whether a cell is in a lasso. The browser fills the outline, which is far
  // quicker than testing every cell against every side.
  lassoTest(path) {
    const { camera, cells } = this;
    const { width, height } = camera;
    const stencil = new OffscreenCanvas(width, height).getContext("2d");
    stencil.fill(outlineOf(path), "evenodd");
    const rgba = stencil.getImageData(0, 0, width, height).data;
    return (cell) => {
      const column = camera.columnOf(cells.x[cell]);
      if (column < 0 || column >= width) return false;
      const pixel = camera.rowOf(cells.y[cell]) * width + column;
      const opacity = rgba[4 * pixel + 3] ?? 0;
      return opacity > 127;
    };
  }
}

function pixelOf(event) {
  return [event.offsetX * devicePixelRatio, event.offsetY * devicePixelRatio];
}

function isClick(path) {
  const [startColumn, startRow] = path[0];
  const isNear = ([column, row]) => Math.hypot(column - startColumn, row - startRow) < CLICK_SLACK;
  return path.every(isNear);
}

// Pans and zooms a CellCanvas, and turns the other gestures into calls of `on`.
function followPointer(map, on) {
  const { canvas, camera } = map;
  let path = null; // the pixels passed while the main button is down

  canvas.onwheel = (event) => {
    event.preventDefault();
    on.leave();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? WHEEL_PIXELS : WHEEL_LINES;
    map.zoomBy(Math.exp(-event.deltaY / unit), camera.toMap(pixelOf(event)));
  };
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    path = [pixelOf(event)];
  };
  canvas.onpointermove = (event) => {
    const pixel = pixelOf(event);
    if (!path) {
      const cell = map.cellAt(pixel);
      if (cell === undefined) on.leave();
      else on.hover(cell, event);
      return;
    }
    on.leave();
    if (on.isLassoing()) {
      const [column, row] = pixel;
      path.push([clamp(column, 0, canvas.width), clamp(row, 0, canvas.height)]);
      map.drawLasso(path);
    } else {
      map.pan(path.at(-1), pixel);
      path.push(pixel);
    }
  };
  canvas.onpointerup = (event) => {
    if (!path) return;
    if (isClick(path)) {
      const cell = map.cellAt(path[0]);
      if (cell !== undefined) on.click(cell, event);
    } else if (on.isLassoing()) {
      const corners = path.map((pixel) => camera.toMap(pixel));
      on.lasso(map.lassoTest(path), corners, event);
    }
  };
  canvas.onlostpointercapture = () => {
    path = null;
    map.repaint();
  };
  canvas.onpointerleave = () => on.leave();
}
