"""The cached stages that come before a trial's own epochs."""
