-- Sends the requests of a file in order, round and round. Zero bytes separate them.
-- Arguments: the file, and a number of requests after which wrk ends, or 0.
local ffi = require("ffi")
ffi.cdef("int getpid(void); int kill(int pid, int signal);")
local SIGINT = 2

local requests, sent, quota = {}, 0, nil

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for one in file:read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = one
  end
  file:close()
  quota = tonumber(args[2])
end

function request()
  sent = sent + 1
  if sent == quota then
    -- Only a signal wakes wrk's main thread before the duration is over.
    wrk.thread:stop()
    ffi.C.kill(ffi.C.getpid(), SIGINT)
  end
  -- wrk calls this once to check the script, and doesn't send the result.
  return requests[(sent - 2) % #requests + 1]
end

done = require("report")
