from ._islands import islands as islands
from ._leiden import leiden as leiden
from ._markers import markers as markers
from ._project import project as project
from ._quality import quality as quality
from ._report import report as report
from ._score_genes import score_genes as score_genes
from ._tsne import tsne as tsne
