from . import datasets as datasets
from . import pl as pl
from . import pp as pp
from . import tl as tl
from ._estimator import TSNE as TSNE
from ._read import read as read
from ._version import __version__ as __version__
from ._write import write as write
