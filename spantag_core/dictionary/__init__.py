"""User dictionaries: reading their files, and turning their entries into constraints for the decoder."""
