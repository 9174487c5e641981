from ._abundance import abundance as abundance
from ._dotplot import dotplot as dotplot
from ._explore import explore as explore
from ._heatmap import heatmap as heatmap
from ._qc import qc as qc
from ._tsne import tsne as tsne
