from ._normalized import normalized as normalized
