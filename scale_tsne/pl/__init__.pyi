from ._dotplot import dotplot as dotplot
from ._explore import explore as explore
from ._tsne import tsne as tsne
