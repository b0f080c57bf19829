-- Returns the position that every live sidecar has applied, and at most the log's head.
-- In a young epoch that is 0: sidecars that haven't noticed it yet are still serving.
local slowest = seq_of(redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1][1])
sweep(roster, WINDOW_MS, function(_, seq)
  slowest = math.min(slowest, seq)
end)
if now - tonumber(began) <= WINDOW_MS then
  slowest = 0
end
return { epoch, slowest }
