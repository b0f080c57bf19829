"""Each module or package here is a suite, and each `@row` function in it a benchmark."""
