"""The `fast` architecture: a lexicon, small convolutions and span scores."""
