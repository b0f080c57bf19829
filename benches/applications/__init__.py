"""Replays reads and writes on real applications, through Seawall and Varnish."""
