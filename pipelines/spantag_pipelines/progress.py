"""The progress bar of runs and exports."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    """From Python 3.14 on, tqdm's own lock starts a second process, which complains when a job is killed."""


ProgressBar.set_lock(threading.RLock())
