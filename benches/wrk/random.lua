-- Requests a prefix followed by a random ten-digit id. Arguments: the prefix and a seed.
local before, after

function init(args)
  before, after = wrk.format("GET", args[1] .. "\0"):match("^(.*)%z(.*)$")
  math.randomseed(tonumber(args[2]))
end

function request()
  return before .. math.random(1e9, 2e9) .. after
end

done = require("report")
