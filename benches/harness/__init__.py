"""Starts servers, drives load and reports. The benchmarks themselves are in `suites`."""
