"""Preloaded by the workers of a Dask cluster that a run starts for itself."""

import gc

from spantag_pipelines.runners.imports import import_beam, own_process


def dask_setup(worker: object) -> None:
    gc.disable()  # imports make a million lasting objects, which it would visit again and again
    own_process()
    import_beam()
    gc.freeze()
    gc.enable()
