"""Puts a finished run's plain outputs into a notebook page that was reloaded during the run.

The kernel cannot reach that page's cells, which would be saved with a widget that dies with it.
"""

import anywidget
import traitlets

_SCRIPT = """
function initialize({ model }) {
  function showsWidget(output) {
    const views = Object.values(output.data ?? {});
    return views.some((view) => view?.model_id === model.get("widget_id"));
  }
  const replaced = (output) => (showsWidget(output) ? model.get("outputs") : output);

  const cells = model.widget_manager?.context?.model?.cells ?? [];
  for (const cell of cells) {
    const outputs = cell.outputs?.toJSON() ?? [];
    if (outputs.some(showsWidget)) cell.outputs.fromJSON(outputs.flatMap(replaced));
  }
}

export default { initialize };
"""


class OutputReplacer(anywidget.AnyWidget):
    """It is never shown. In each JupyterLab page, it puts `outputs` in another widget's place."""

    widget_id = traitlets.Unicode().tag(sync=True)
    outputs: traitlets.List = traitlets.List().tag(sync=True)
    _esm = _SCRIPT
