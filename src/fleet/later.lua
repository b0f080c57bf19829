#!lua flags=allow-oom
-- KEYS[1]: copies of repeats, scored by when any sidecar may run them.
-- ARGV: 1 to claim overdue copies, how many copies to remove, those, then pairs of a delay and a copy to add.
local MAX_COPIES, BATCH, CLAIM_MS = 100000, 256, 3000
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function put(delay, copy)
  redis.call('ZADD', KEYS[1], string.format('%.0f', now + delay), copy)
end

local last_removal = 2 + ARGV[2]
for i = 3, last_removal do
  redis.call('ZREM', KEYS[1], ARGV[i])
end
if #ARGV > last_removal and redis.call('ZCARD', KEYS[1]) >= MAX_COPIES then
  return redis.error_reply('FULL too many repeated purges are waiting')
end
for i = last_removal + 1, #ARGV, 2 do
  put(ARGV[i], ARGV[i + 1])
end
if ARGV[1] ~= '1' then
  return {}
end

-- A claim only puts a copy off, so it comes due again if its claimant dies too.
local overdue = redis.call('ZRANGE', KEYS[1], 0, string.format('%.0f', now), 'BYSCORE', 'LIMIT', 0, BATCH)
for _, copy in ipairs(overdue) do
  put(CLAIM_MS, copy)
end
return overdue
