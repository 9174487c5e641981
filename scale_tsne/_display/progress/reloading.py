"""The kernel cannot reach the cells of a reloaded page, which would be saved with a widget that dies with it."""

import anywidget
import traitlets


class Keeper(anywidget.AnyWidget):
    """It is never shown. In each JupyterLab page that learns of it, it puts plain outputs in that widget's place."""

    stands_for = traitlets.Unicode().tag(sync=True)
    outputs: traitlets.List = traitlets.List().tag(sync=True)
    _esm = """export default { initialize({ model }) {
      const isOurs = ({ data }) => Object.values(data ?? {}).some((view) => view?.model_id === model.get("stands_for"));
      for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
        const old = outputs?.toJSON() ?? [];
        if (old.some(isOurs)) outputs.fromJSON(old.flatMap((each) => (isOurs(each) ? model.get("outputs") : each)));
      }
    } }"""
