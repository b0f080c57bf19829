#!lua flags=no-writes
-- Returns Redis's time in milliseconds, and the label at KEYS[1] if there is one.
local time = redis.call('TIME')
return { time[1] * 1000 + math.floor(time[2] / 1000), redis.call('GET', KEYS[1]) }
