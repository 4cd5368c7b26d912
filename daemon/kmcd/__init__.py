"""The always-on service: interaction events in, flagged sessions and metrics out."""
