std = "luajit"
globals = { "wrk", "init", "request", "done" }
